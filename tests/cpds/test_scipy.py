"""Every distribution of SciPy's, as a root and as a child, against SciPy's own methods."""

import numpy as np
import pytest
from pgmpy.inference import VariableElimination
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

from benchmarks.classic_networks import build
from pgmpy_motbf import DistributionCPD

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::scipy.integrate.IntegrationWarning"
)

SHARES = np.array([0.03, 0.3, 0.5, 0.8, 0.97])
# SciPy takes up to a second for each of their quantiles, and `vonmises` is no distribution on the line.
LEFT_OUT = {
    "gausshyper", "genhyperbolic", "geninvgauss", "ksone", "kstwo", "levy_stable", "norminvgauss",
    "studentized_range", "vonmises", "dpareto_lognorm", "irwinhall", "rel_breitwigner",
}  # fmt: skip
OLD_STYLE = {
    name: shapes
    for name, shapes in [*distcont, *distdiscrete]
    if name != "bernoulli" and isinstance(name, str) and name not in LEFT_OUT
}
OTHERS = {
    "truncated at zero": stats.truncnorm(0, np.inf),
    "histogram": stats.rv_histogram(np.histogram(np.random.default_rng(0).gamma(3, size=500)), density=False),
    "listed": stats.rv_discrete(values=([1, 4, 9], [0.25, 0.35, 0.4])),
    "Normal": stats.Normal(mu=1, sigma=2),
    "Uniform": stats.Uniform(a=1, b=3),
    "Mixture": stats.Mixture(
        [stats.Normal(mu=0, sigma=5), stats.Normal(mu=1, sigma=0.001)], weights=[0.98, 0.02]
    ),
    "transformed": stats.exp(stats.Normal()),
    "truncated": stats.truncate(stats.Normal(), lb=-1),
    "made": stats.make_distribution(stats.gamma)(a=2.0),
    **({"Binomial": stats.Binomial(n=10, p=0.3)} if hasattr(stats, "Binomial") else {}),
}


def assert_root_agrees(law):
    x = (law.icdf if hasattr(law, "icdf") else law.ppf)(SHARES)
    found = VariableElimination(build(DistributionCPD("x", law))).query(["x"])
    assert found.cdf(x) == pytest.approx(law.cdf(x), abs=2e-3)


@pytest.mark.parametrize("name", OTHERS)
def test_a_root_of_another_kind(name):
    assert_root_agrees(OTHERS[name])


@pytest.mark.parametrize("name", OLD_STYLE)
def test_a_root_and_a_child(name):
    family, shapes = getattr(stats, name), OLD_STYLE[name]
    assert_root_agrees(law := family(*shapes))
    child = DistributionCPD("x", lambda p: family(*shapes, loc=p["shift"]), ["shift"])
    model, x = build(DistributionCPD("shift", stats.randint(0, 2)), child), float(law.ppf(0.8) + 1)
    densities = (law.pdf if hasattr(family, "pdf") else law.pmf)([x, x - 1])
    found = VariableElimination(model).query(["shift"], {"x": x})
    assert found.mean() == pytest.approx(densities[1] / densities.sum(), abs=1e-6)
    draws = model.simulate(2000, do={"shift": 0}, seed=0)["x"].to_numpy()
    assert (draws[:, None] <= law.ppf(SHARES)).mean(axis=0) == pytest.approx(
        law.cdf(law.ppf(SHARES)), abs=0.04
    )


@pytest.mark.parametrize("name", OTHERS)
def test_a_distribution_is_saved_unless_it_is_made_by_code(name, tmp_path):
    model = build(DistributionCPD("x", OTHERS[name]))
    if name in ("transformed", "truncated", "made"):
        with pytest.raises(ValueError, match="'x' cannot be saved as data: its distribution is made by code"):
            model.save(tmp_path / "model")
    else:
        model.save(tmp_path / "model")
        assert type(model).load(tmp_path / "model").simulate(50, seed=0).equals(model.simulate(50, seed=0))


def test_a_new_style_child_with_arrays_of_parameters():
    model = build(
        DistributionCPD("z", stats.Normal()),
        DistributionCPD("x", lambda p: stats.truncate(stats.Normal(mu=p["z"], sigma=1.0), lb=-50), ["z"]),
    )
    found = VariableElimination(model).query(["z"], {"x": 1.0})
    assert (found.mean(), found.var()) == pytest.approx((0.5, 0.5), abs=1e-4)
