"""The quick start: ``python -m pgmpy_motbf`` fits Fisher's iris measurements and asks two questions."""

from matplotlib.figure import Figure
from pgmpy.inference import VariableElimination
from sklearn.datasets import load_iris

from . import HybridBayesianNetwork


def main() -> None:
    """Print two posteriors, and draw one of them in ``quickstart.png``."""
    iris = load_iris(as_frame=True)
    frame = iris.data.set_axis(["sepal", "sepal width", "petal", "petal width"], axis=1)
    frame["species"] = iris.target_names[iris.target]
    model = HybridBayesianNetwork([("species", "petal"), ("petal", "sepal")]).fit(frame)
    inference = VariableElimination(model)

    print("Which iris has a sepal of 5.6 cm?")
    print(inference.query(["species"], evidence={"sepal": 5.6}))
    petal = inference.query(["petal"], evidence={"sepal": 5.6})
    low, high = petal.ppf([0.05, 0.95])
    print(
        f"Its petal is {petal.mean():.2f} cm long on average, and between {low:.2f} and {high:.2f} nine times in ten."
    )

    figure = Figure(layout="constrained")
    petal.plot(ax=figure.subplots(), prior=inference.query(["petal"]))
    figure.savefig("quickstart.png")
    print("The density is drawn in quickstart.png.")


if __name__ == "__main__":
    main()
