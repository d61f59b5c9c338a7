"""Windows, bumps and roots that lie between the points at which a function is first looked at."""

import numpy as np
import pytest
from pgmpy.inference import VariableElimination
from scipy import stats

from benchmarks.classic_networks import build
from pgmpy_motbf import DeterministicCPD, DistributionCPD, TooLargeError

pytestmark = pytest.mark.filterwarnings("error")

DAY = DistributionCPD("a", stats.uniform(0, 365))


def infer(*cpds):
    return VariableElimination(build(*cpds))


def solved(fn, *laws):
    names = "ab"[: len(laws)]
    return infer(
        *map(DistributionCPD, names, laws), DeterministicCPD("y", lambda p: fn(*p.values()), list(names))
    )


def within(x, start, width):
    return (x > start) & (x < start + width)


@pytest.mark.parametrize(("start", "width"), [(100, 14), (250, 14), (217, 0.04)])
def test_a_window_in_a_childs_probability(start, width):
    alarm = DistributionCPD(
        "y", lambda p: stats.bernoulli(np.where(within(p["a"], start, width), 0.9, 0.001)), ["a"]
    )
    extra = 0.899 * width / 365
    assert infer(DAY, alarm).query(["y"]).values[1] == pytest.approx(0.001 + extra, rel=1e-4)
    mean = (0.001 * 182.5 + extra * (start + width / 2)) / (0.001 + extra)
    assert infer(DAY, alarm).query(["a"], {"y": 1}).mean() == pytest.approx(mean, rel=1e-4)


def test_a_smooth_bump_behind_a_formula():
    found = infer(
        DistributionCPD("a", stats.norm(0, 1000)),
        DeterministicCPD("z", lambda p: (p["a"] / 7 - 100) / 2, ["a"]),
        DistributionCPD("y", lambda p: stats.bernoulli(0.001 + 0.9 * np.exp(-0.5 * p["z"] ** 2)), ["z"]),
    ).query(["y"])
    bump = 14 * np.sqrt(2 * np.pi) * stats.norm(0, np.hypot(1000, 14)).pdf(700)
    assert found.values[1] == pytest.approx(0.001 + 0.9 * bump, rel=1e-4)


def test_a_rare_window_takes_its_child_far_away():
    child = DistributionCPD("y", lambda p: stats.norm(np.where(within(p["a"], 100, 0.04), 50, 0)), ["a"])
    assert infer(DAY, child).query(["y"]).sf(25) == pytest.approx(0.04 / 365, rel=1e-3)


def test_a_window_in_two_parents_at_once():
    def alarm(p):
        return stats.bernoulli(np.where(within(p["a"], 100, 14) & within(p["b"], 250, 14), 0.9, 0.001))

    inference = infer(
        DAY, DistributionCPD("b", stats.uniform(0, 365)), DistributionCPD("y", alarm, ["a", "b"])
    )
    assert inference.query(["y"]).values[1] == pytest.approx(0.001 + 0.899 * (14 / 365) ** 2, rel=5e-3)


PRICE = stats.lognorm(1, scale=100)
NORMALS = stats.norm(), stats.norm()


@pytest.mark.parametrize(
    ("fn", "laws", "value", "density"),
    [
        (lambda a: np.where(a < 100, a, 0.9 * a), [PRICE], 95, PRICE.pdf(95) + PRICE.pdf(95 / 0.9) / 0.9),
        (lambda a, b: abs(a - b), NORMALS, 0.05, stats.halfnorm(0, 2**0.5).pdf(0.05)),
        (np.hypot, NORMALS, 0.05, stats.rayleigh.pdf(0.05)),
        (np.arctan2, NORMALS, 3.0, 0.5 / np.pi),
        (np.sin, [stats.uniform(0, 10 * np.pi)], 0.9, 1 / np.pi / 0.19**0.5),
        (lambda a: a % 1, [stats.uniform(0, 25)], 0.9, 1.0),
        (lambda a: np.round(a, 2), [stats.norm(50, 10)], 55.31, 0.01 * stats.norm(50, 10).pdf(55.31)),
    ],
    ids=["discount", "distance", "range", "bearing", "wave", "clock", "reading"],
)
def test_every_root_of_an_observed_formula_counts(fn, laws, value, density):
    assert solved(fn, *laws).log_evidence({"y": value}) == pytest.approx(np.log(density), abs=0.015)


def test_thousands_of_roots_are_refused():
    with pytest.raises(TooLargeError, match="too many to solve"):
        solved(np.sin, stats.uniform(0, 1e4)).query(["a"], {"y": 0.9})


def test_an_observed_sum_of_dates_is_as_sharp_as_one_near_zero():
    found = solved(np.add, stats.uniform(1.7e9, 60), stats.expon(scale=10)).query(["a"], {"y": 1.7e9 + 5})
    delay = stats.truncexpon(0.5, scale=10)
    assert (found.mean() - 1.7e9, found.std()) == pytest.approx((5 - delay.mean(), delay.std()), abs=0.01)
