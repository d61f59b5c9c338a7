"""Tables 1 and 2, and Figures 1 and 2, of Pérez-Bernabé, Salmerón and Langseth (2015).

    python benchmarks/paper.py [--methods auto] [--samples 10] [--figures DIRECTORY] [--jobs 2]

The error is the squared distance from the true conditional density at a given y, averaged over a sample's
own x values and then over the samples. The exit status is 1 if a method misses its target.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

from pgmpy_motbf import learn_conditional, learn_joint

SIZES = (25, 500, 2500, 5000)
METHODS = {
    "auto": {},
    "gaussian": {"method": "gaussian"},
    "least_squares": {"method": "least_squares"},
    "split": {"method": "split"},
    "bspline": {"method": "bspline"},
    "partial": {"method": "least_squares", "normalize": "partial"},
    "exponential": {"method": "least_squares", "basis": "exponential"},
}
PRINTED = ["paper split", "paper MoTBF", "paper B-spline"]


@dataclass(frozen=True)
class Scenario:
    title: str
    parent: object
    child: object
    at: tuple[float, ...]
    printed: list[list[float]]  # One list for each of PRINTED: by size, then by y.
    window: tuple[tuple[float, float], tuple[float, float]]

    def sample(self, size, seed):
        rng = np.random.default_rng([size, seed])
        y = self.parent.rvs(size, random_state=rng)
        return pd.DataFrame({"x": self.child(y).rvs(random_state=rng), "y": y})


# fmt: off
SCENARIOS = [
    Scenario(
        "Table 1: Y ~ N(0, 1), X | y ~ N(y, 1)", stats.norm(), stats.norm, (-0.6748, 0.0, 0.6748),
        [[.1276, .1254, .1279, .0256, .0317, .0246, .0031, .0064, .0058, .0019, .0074, .0019],
         [.0848, .0936, .1416, .0453, .0117, .0411, .0019, .0010, .0024, .0018, .0009, .0020],
         [.0103, .0089, .0105, .0025, .0009, .0020, .0006, .0002, .0006, .0006, .0002, .0006]],
        ((-4.5, 4.5), (-2.5, 2.5)),
    ),
    Scenario(
        "Table 2: Y ~ Gamma(10, rate 10), X | y ~ Exp(rate y)", stats.gamma(10, scale=0.1),
        lambda y: stats.expon(scale=1 / y), (0.7706, 0.9684, 1.1916),
        [[.4054, .4703, .5473, .0158, .0048, .0118, .0064, .0080, .0029, .0013, .0091, .0026],
         [.0083, .0081, .0229, .0037, .0034, .0039, .0025, .0024, .0046, .0021, .0015, .0029],
         [.0131, .0225, .0374, .0012, .0022, .0057, .0025, .0043, .0074, .0015, .0022, .0032]],
        ((0.01, 5.0), (0.4, 1.9)),
    ),
]
# fmt: on


def errors(scenario, method, size, seed):
    """Return one sample's error at each y, and the seconds that its fit took."""
    data = scenario.sample(size, seed)
    start = time.process_time()
    cpd = learn_conditional(data, "x", ["y"], **METHODS[method])
    seconds = time.process_time() - start
    gaps = [cpd.pdf({"x": data["x"], "y": y}) - scenario.child(y).pdf(data["x"]) for y in scenario.at]
    return [*np.mean(np.square(gaps), axis=1), seconds]


def table(scenario, methods, samples, jobs):
    """Return the mean errors beside the printed ones, and the mean seconds for each size."""
    cells = pd.MultiIndex.from_product([SIZES, scenario.at], names=["N", "y"])
    result, seconds = pd.DataFrame(dict(zip(PRINTED, scenario.printed)), index=cells), {}
    for method in methods:
        count = samples or (100 if method == "auto" else 10)
        runs = Parallel(jobs)(
            delayed(errors)(scenario, method, n, seed) for n in SIZES for seed in range(count)
        )
        means = np.reshape(runs, (len(SIZES), count, -1)).mean(axis=1)
        result[method], seconds[method] = means[:, :-1].ravel(), means[:, -1]
    return result, pd.DataFrame(seconds, index=pd.Index(SIZES, name="N"))


def verdicts(result, scenario):
    """Yield a line for each target, and whether it is met."""
    if "least_squares" in result:
        ratio = stats.gmean((result["least_squares"] / result["paper MoTBF"]).loc[500:])
        yield f"least_squares / paper MoTBF, geometric mean for N >= 500: {ratio:.2f} (at most 2)", ratio <= 2
    if "auto" in result:
        worst = (result["auto"] / result[PRINTED].min(axis=1)).groupby("N").max()
        for size, ratio in worst.items():
            # In Table 2 at N = 25 the paper is near what the true parametric family achieves.
            most = 2 if scenario is SCENARIOS[1] and size == 25 else 0.5
            yield f"auto / paper's best, worst y at N = {size}: {ratio:.2f} (at most {most})", ratio <= most


def figure_1(pyplot):
    figure = pyplot.figure(figsize=(9, 8), layout="constrained")
    x, y = np.meshgrid(*[np.linspace(-3, 3, 121)] * 2)
    for row, rho in enumerate((0.0, 0.99)):
        points = np.random.default_rng(row).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 1000)
        joint = learn_joint(pd.DataFrame(points, columns=["x", "y"]), method="least_squares")
        density, title = joint.pdf({"x": x, "y": y}), f"correlation {rho}, degree {joint.details['degree']}"
        flat = figure.add_subplot(2, 2, 2 * row + 1, title=title, xlabel="x", ylabel="y", aspect="equal")
        flat.plot(*points.T, ".", color="0.75", markersize=2, zorder=0)
        flat.clabel(flat.contour(x, y, density), fontsize=7)
        solid = figure.add_subplot(2, 2, 2 * row + 2, projection="3d", xlabel="x", ylabel="y")
        solid.plot_surface(x, y, density, cmap="viridis")
    return figure


def figure_2(pyplot, methods):
    shape = (1 + len(methods), len(SCENARIOS))
    figure, panels = pyplot.subplots(*shape, figsize=(8, 2.2 * shape[0]), layout="constrained")
    for scenario, column in zip(SCENARIOS, panels.T):
        data = scenario.sample(5000, 0)
        x, y = np.meshgrid(*(np.linspace(*ends, 200) for ends in scenario.window))
        truth = scenario.child(y).pdf(x)
        fits = {m: learn_conditional(data, "x", ["y"], **METHODS[m]).pdf({"x": x, "y": y}) for m in methods}
        for panel, (name, density) in zip(column, {"true density of x given y": truth, **fits}.items()):
            filled = panel.contourf(x, y, density, np.linspace(0, truth.max(), 13), extend="max")
            panel.set(title=name, xlabel="x", ylabel="y")
        figure.colorbar(filled, ax=column, location="bottom", format="%.2f")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS)[:5])
    parser.add_argument(
        "--samples", type=int, help="in a cell; by default 100 for auto and 10 for the others"
    )
    parser.add_argument("--figures", type=Path, default=Path("build"), help="where the figures go")
    parser.add_argument("--only", choices=["tables", "figures"])
    parser.add_argument("--jobs", type=int, default=1)
    arguments, met = parser.parse_args(), True
    for scenario in SCENARIOS if arguments.only != "figures" else ():
        result, seconds = table(scenario, arguments.methods, arguments.samples, arguments.jobs)
        print(scenario.title, result.to_string(float_format="%.5f"), sep="\n")
        print("Seconds for one fit", seconds.to_string(float_format="%.2f"), sep="\n")
        for line, passed in verdicts(result, scenario):
            print("met   " if passed else "MISSED", line)
            met &= passed
        print(flush=True)
    if arguments.only != "tables":
        from matplotlib import pyplot

        arguments.figures.mkdir(parents=True, exist_ok=True)
        for number, figure in enumerate([figure_1(pyplot), figure_2(pyplot, arguments.methods)], 1):
            figure.savefig(path := arguments.figures / f"paper-figure-{number}.png", dpi=80)
            print("Wrote", path)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
