"""What a plot draws is the factor: read back from the artists and compared with closed forms."""

import re

import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib import pyplot
from matplotlib.contour import ContourSet
from scipy import stats
from sklearn.datasets import load_iris

from pgmpy_motbf import (
    DistributionCPD,
    GaussianCPD,
    HybridBayesianNetwork,
    MoTBFCPD,
    MoTBFFactor,
    VariableElimination,
)
from pgmpy_motbf.bases import Recording, Splines, States
from pgmpy_motbf.engine import Term
from pgmpy_motbf.plotting.windows import mass_span
from tests.networks import random_network, sum_network

x, z = sympy.symbols("x z")
UNIT = {"x": (0, 1), "z": (0, 1)}


def bell(mean=0.0, sd=1.0, name="x", recording=Recording()):  # noqa: B008
    """Return a density close to a normal one, on a domain that is mostly empty."""
    axis = Splines(mean + sd * np.array([-100, *np.linspace(-6, 6, 241), 100]), 1, recording=recording)
    return MoTBFFactor([Term((name,), (axis,), stats.norm(mean, sd).pdf(axis.greville))])


def legend(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


def shown(ax, line):
    points = line.get_xydata()
    return points[(points[:, 0] > ax.get_xlim()[0]) & (points[:, 0] < ax.get_xlim()[1])].T


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (1e9, 1), (0, 1e-9)])
def test_a_density_is_drawn_where_its_mass_is(mean, sd):
    ax = bell(mean, sd).plot(c="k")
    at, heights = shown(ax, ax.lines[0])
    assert heights * sd == pytest.approx(stats.norm.pdf((at - mean) / sd), abs=2e-4)
    assert (np.array(ax.get_xlim()) - mean) / sd == pytest.approx([-3.3, 3.3], abs=0.2)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_ylim()[0]) == ("x", "density", 0)


def test_a_tail_too_low_to_see_is_left_out():
    # 1% of the mass lies in [1, 21], at a two-thousandth of the height of the rest.
    basis = Splines([0, 1, 21], degree=0)
    assert mass_span(basis, np.array([0.99, 0.0005]))[1] < 1.05
    # At a hundredth of the height it can be seen, and is 17% of the mass.
    assert mass_span(basis, np.array([1, 0.01]))[1] > 20


def test_a_legend_hides_no_peak():
    ax = bell(4).plot(ax=bell(0).plot(ax=bell(8).plot(label="a"), label="b"), label="c")
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y0 > ax.transData.transform((0, stats.norm.pdf(0)))[1]


def test_prior_and_posterior_both_fit_in_either_order():
    wide, narrow = bell(), bell(5, 0.1)
    for ax in narrow.plot(ax=wide.plot()), wide.plot(ax=narrow.plot()), narrow.plot(prior=wide):
        assert ax.get_xlim() == pytest.approx((-3.3, 5.3), abs=0.2)
        assert ax.get_ylim()[1] > stats.norm(0, 0.1).pdf(0)
    assert legend(ax) == ["prior", "posterior"]


def test_a_histogram_is_a_density_and_has_no_comb_for_rounded_data():
    values = np.tile(np.arange(-37, 38) / 10, 4)
    (histogram,) = bell().plot([*values, np.nan]).patches
    heights, edges, _ = histogram.get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)
    assert heights[(edges[:-1] > -3.7) & (edges[1:] < 3.7)] == pytest.approx(1 / 7.5)


def test_steps_are_probabilities_and_stay_on_one_scale():
    tens = Recording(unit=10.0)
    ax = bell(50, 20, recording=tens).plot()
    steps, heights = ax.lines[0].get_data()
    assert ax.get_ylabel() == "probability" and set(np.diff(steps)) == {10}
    assert heights == pytest.approx(np.diff(stats.norm(50, 20).cdf([*(steps - 5), steps[-1] + 5])), abs=1e-4)
    bell(50, 500, recording=tens).plot(ax=ax)
    assert ax.lines[1].get_ydata().max() == pytest.approx(10 * stats.norm(0, 500).pdf(0))


def test_an_atom_is_a_labelled_stem_and_no_part_of_the_histogram():
    axis = Splines([0, 2], 0, recording=Recording(atoms=(0.0,)))
    ax = MoTBFFactor([Term(("rain",), (axis,), np.array([0.15, 0.7]))]).plot([0.0] * 6 + [0.3, 0.5, 1.1, 1.9])
    heights, edges, _ = ax.patches[0].get_data()
    assert [note.get_text() for note in ax.texts] == ["70%"]
    assert [line.get_ydata().max() for line in ax.lines] == pytest.approx([0.15, 0.7, 0.6])
    assert heights @ np.diff(edges) == pytest.approx(0.4)


def test_a_heat_map_has_the_parent_along_x():
    ax = MoTBFCPD.from_sympy("x", 1 + z * (2 * x - 1), ["z"], UNIT).plot()
    middles = (np.arange(200) + 0.5) / 200
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("z", "x")
    assert np.allclose(ax.collections[0].get_array(), 1 + np.outer(2 * middles - 1, middles))


def test_bands_and_curves_of_a_conditional():
    cpd = MoTBFCPD.from_sympy("x", 1 + z * (2 * x - 1), ["z"], UNIT)
    at, median = cpd.plot(kind="bands").lines[0].get_data()
    assert median + at * (median**2 - median) == pytest.approx(0.5)
    ax = cpd.plot(kind="curves")
    assert legend(ax) == [f"z = {value}" for value in (0.1, 0.3, 0.5, 0.7, 0.9)]
    at, heights = shown(ax, ax.lines[-1])
    assert heights == pytest.approx(1 + 0.9 * (2 * at - 1))


def test_a_discrete_child_is_a_probability_against_its_parent():
    cpd = MoTBFCPD.from_sympy("y", {"no": 1 - z**2, "yes": z**2}, ["z"], {"z": (0, 1)}, {"y": ["no", "yes"]})
    ax = cpd.plot(pd.DataFrame({"z": [0.0, 0.2, 0.6, 1.0], "y": ["no", "yes", "yes", "yes"]}))
    at, heights = ax.lines[0].get_data()
    assert legend(ax) == ["y = yes"] and heights == pytest.approx(at**2)
    assert ax.lines[-1].get_xydata().tolist() == [[0.45, 0.75]]


def test_contours_enclose_the_stated_shares():
    ax = (bell() * bell(name="z")).plot()
    lines = next(artist for artist in ax.collections if isinstance(artist, ContourSet))
    assert lines.levels == pytest.approx((1 - np.array([0.95, 0.8, 0.5, 0.2])) / (2 * np.pi), rel=0.01)
    assert (bell() * bell(name="z")).plot(kind="surface").get_zlabel() == "f(x, z)"


def test_parents_without_room_are_held_at_stated_values():
    cpd = sum_network().get_cpds("y")
    ax = cpd.plot(at={"b": 0.25}, kind="curves")
    at, heights = shown(ax, ax.lines[0])
    assert ax.get_title() == "at b = 0.25, c = 0.5"
    assert heights == pytest.approx(cpd.pdf({"y": at, "a": 0.1, "b": 0.25, "c": 0.5}))


def test_a_learned_conditional_shows_its_parent_near_the_data():
    data = load_iris(as_frame=True).frame.set_axis([*"abcd", "species"], axis=1)
    cpd = HybridBayesianNetwork([("a", "c")]).fit(data).get_cpds("c")
    assert cpd.plot(data).get_xlim() == pytest.approx((4.3, 7.9), abs=0.2)
    assert cpd.plot().get_xlim() == pytest.approx((4.3, 7.9), abs=1.5)
    assert cpd.plot(domains={"a": (0.0, 20.0)}).get_xlim() == (0, 20)


def test_names_stay_text():
    name = r"_$\frac{$"
    factor = bell(name=name) * MoTBFFactor(
        [Term(("_<g>",), (States(["$^$", ("a", 1)]),), np.array([0.5, 0.5]))]
    )
    ax = factor.plot(label="$_$")
    ax.figure.canvas.draw()
    assert len(legend(ax)) == 2 and len(legend(factor.plot())) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, r"one of \['curves'\]"),
        ({"at": {"w": 1}}, "`at` names 'w'"),
        ({"at": {"x": 1}}, "no variable left"),
        ({"domains": {"x": (1, 0)}}, "for 'x'"),
        ({"data": pd.DataFrame({"w": [1.0]})}, "no column 'x'"),
        ({"data": [1.0, "?"]}, "Row 1 .* 'x'"),
        ({"data": [np.nan]}, "No row"),
        ({"prior": bell(name="w")}, "same variables"),
    ],
)
def test_bad_arguments_are_named_and_open_no_figure(options, message):
    with pytest.raises(ValueError, match=message):
        bell().plot(**options)
    assert not pyplot.get_fignums()


def test_too_many_variables_and_a_flat_axes_are_refused():
    with pytest.raises(ValueError, match="marginalize"):
        MoTBFFactor.from_sympy(x * z, {**UNIT, "w": (0, 1)}).plot()
    with pytest.raises(ValueError, match="3d"):
        MoTBFFactor.from_sympy(x * z, UNIT).plot(kind="surface", ax=pyplot.gca())


@pytest.mark.parametrize(
    ("family", "conditional", "joint"),
    [
        ("AB", "bars", ""),
        ("x", "curves", "curves"),
        ("yA", "curves", "curves"),
        ("Ax", "curves", ""),
        ("AyBz", "curves", ""),
        ("xy", "heatmap surface bands curves contour", "heatmap surface contour"),
        ("yz", "heatmap surface bands curves contour", "contour heatmap surface"),
        ("yxz", "heatmap surface bands curves contour", ""),
        ("zAyB", "bands curves contour", "contour"),
        ("xyA", "bands curves contour", "contour"),
    ],
)
def test_each_family_draws_in_the_kinds_of_the_manual(family, conditional, joint):
    """Capitals are discrete, x is in steps, and y has an atom."""
    child, *parents = family
    recordings = {"x": Recording(0.125, 0.0625), "y": Recording(atoms=(0.0,))}
    model = random_network(0, {**dict.fromkeys(parents, ""), child: parents}, recordings)
    data, cpd = model.simulate(60, seed=0), MoTBFCPD(child, model._network().terms[child])
    cases = [(cpd, conditional), *([(VariableElimination(model).query(list(model)), joint)] if joint else [])]
    for factor, kinds in cases:
        with pytest.raises(ValueError, match=re.escape(f"`kind` is one of {kinds.split()}")):
            factor.plot(kind="pie")
        for kind in kinds.split():
            ax = factor.plot(data, kind=kind)
            assert ax.has_data() and ax.get_xlabel() in model and np.isfinite(ax.axis()).all()


def test_jupyter_shows_a_small_factor_as_latex_and_a_large_one_as_a_summary():
    small = MoTBFFactor.from_sympy(2 * x, {"x": (0, 1)})
    assert small._repr_latex_() == r"$\displaystyle \begin{cases} 2 x & 0 \leq x \leq 1 \end{cases}$"
    assert bell()._repr_latex_() is None and "242 cells" in repr(bell())


def test_a_histogram_of_censored_rows_is_kaplan_meiers():
    rng = np.random.default_rng(0)
    values, limits = rng.normal(size=(2, 400))
    cells = [value if value < limit else pd.Interval(limit, np.inf) for value, limit in zip(values, limits)]
    heights, edges, _ = bell().plot(pd.Series(cells)).patches[0].get_data()
    estimate = stats.ecdf(stats.CensoredData.right_censored(np.minimum(values, limits), values >= limits)).cdf
    np.testing.assert_allclose(heights * np.diff(edges), np.diff(estimate.evaluate(edges)), atol=1e-4)


def test_censored_rows_are_scattered_at_their_limits():
    data = pd.DataFrame({"x": [0.1, 0.2, 0.3], "z": [0.5, pd.Interval(0.7, np.inf), 0.6]})
    ax = (bell() * bell(name="z")).plot(data)
    points = [drawn.get_offsets().tolist() for drawn in ax.collections[-2:]]
    assert points == [[[0.2, 0.7]], [[0.1, 0.5], [0.3, 0.6]]]


def test_a_density_of_no_mass_lies_flat_under_its_atoms_and_labels_keep_apart():
    axis = Splines([0, 1], 0, recording=Recording(atoms=(0.0, 0.01, 1.0)))
    ax = MoTBFFactor([Term(("x",), (axis,), np.array([1e-9, 0.24, 0.26, 0.5]))]).plot()
    assert ax.get_ylim()[1] > 1e6 * ax.lines[0].get_ydata().max()
    assert [note.get_text() for note in ax.texts] == ["50%", "26%"] and len(ax.lines) == 4


def test_the_axis_of_a_positive_parent_stays_positive():
    cpd = MoTBFCPD.from_sympy("x", 1, ["z"], {"x": (0, 1), "z": (-100, 100)})
    assert cpd.plot({"x": [0.2, 0.5], "z": [0.1, 50.0]}).get_xlim() == pytest.approx((0, 51.5), abs=0.01)


def test_discrete_parents_without_room_are_held_at_their_commonest_state():
    states = {"a": list(range(4)), "b": list("uvw")}
    cpd = MoTBFCPD.from_sympy("x", 1, ["a", "b"], {"x": (0, 1)}, states)
    ax = cpd.plot({"x": [0.1, 0.5, 0.9], "a": [0, 1, 2], "b": list("uvv")})
    assert ax.get_title() == "at b = v" and len(legend(ax)) == 4


def test_a_few_sharp_columns_do_not_blank_a_heat_map():
    sharp = sympy.Piecewise((1, z < 0.9), (20, x < 0.05), (0, True))
    assert MoTBFCPD.from_sympy("x", sharp, ["z"], UNIT).plot().collections[0].get_clim()[1] < 2


def test_without_data_the_far_tails_of_a_written_parent_are_left_out():
    model = HybridBayesianNetwork([("z", "x")], tolerance=0.01)
    model.add_cpds(DistributionCPD("z", stats.norm()), GaussianCPD("x", [0, 1], 1, ["z"]))
    cpd = model.to_motbf().get_cpds("x")
    assert 3 < cpd.plot().get_xlim()[1] < 0.8 * cpd.domains["z"][1]
