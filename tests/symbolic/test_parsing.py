import math

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import Eq, Piecewise, Rational, exp

from pgmpy_motbf import limits
from pgmpy_motbf.bases import States
from pgmpy_motbf.symbolic import parse

x, y, k = sp.symbols("x y k")


def value(term, **point):
    for name, at in point.items():
        axis = term.axis(name)
        row = np.eye(axis.size)[axis.find(at)] if isinstance(axis, States) else axis.design([at])[0]
        term = term.weighted(name, row)
    return float(term.coefs)


def mass(term):
    return float(term.summed(term.variables).coefs)


@pytest.mark.parametrize(
    "expression",
    [
        sp.Integer(3),
        sp.pi * x**3 - sp.sqrt(2) * y + 0.25,
        (x + y + 1) ** 4 * (x - 2) ** 2.0,
        x * exp(-2 * x + y / 3 + 1) - exp(0.7 * y) + 2**x + sp.cosh(y),
        exp(-90 * (x + 1)),
        abs(2 * x - 1) * sp.Min(y, 1, 2 - y) + sp.Max(0, 1 - abs(x)),
        sp.Heaviside(x) + sp.sign(y - 1) * sp.Heaviside(1 - x, 1),
        Piecewise((x, abs(x) < Rational(1, 2)), (y, ~((x > 1) | (y <= 0))), (5, True)),
        Piecewise((x, sp.Xor(x > 0, y > 1)), (2, 1 - 2 * y >= 0), (1, x < sp.oo)),
        Piecewise((Piecewise((x, y < 1), (y, True)), x <= 0), (1, True)) * Piecewise((2, x < 1), (x, True)),
        Piecewise((x, sp.Contains(x, sp.Interval.Lopen(0, 1))), (y**2, True)) ** 2,
    ],
    ids=str,
)
def test_values_are_sympys_even_on_thresholds(expression):
    term = parse(expression, {"x": (-1, 2), y: (-1, 2)})
    for a in (-0.875, -0.5, 0, 0.25, 0.5, 1, 1.75):
        for b in (-0.5, 0, 0.5, 1, 1.5):
            expected = float(expression.subs({x: Rational(a), y: Rational(b)}))
            assert value(term, x=a, y=b) == pytest.approx(expected, rel=1e-12, abs=1e-12)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(st.integers(-9, 9), min_size=1, max_size=7),
    st.sampled_from([0, 1, -(10**6), 10**9]),
    st.sampled_from([Rational(1, 1024), 1, 4096]),
    st.booleans(),
)
def test_accuracy_does_not_depend_on_units(coefficients, origin, width, expanded):
    expression = sum(c * ((x - origin) / width) ** n for n, c in enumerate(coefficients))
    term = parse(sp.expand(expression) if expanded else expression, {x: (origin, origin + width)})
    for t in (0, 0.125, 0.5, 1):
        expected = np.polynomial.polynomial.polyval(t, coefficients)
        assert value(term, x=float(origin + t * width)) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("expression", [exp(10**9 - x), exp(10**9) * exp(-x), exp(1e9 - x)], ids=range(3))
def test_an_exponential_far_from_zero(expression):
    term = parse(expression, {x: (1e9, 1e9 + 2)})
    assert value(term, x=1e9 + 0.5) == pytest.approx(math.exp(-0.5), rel=1e-14)


def test_a_domain_is_read_from_the_pieces():
    term = parse(Piecewise((0, x <= 0), (x, x <= 1), (2 - x, x < 2)))
    assert term.axes[0].edges.tolist() == [0, np.nextafter(1, 2), 2]
    assert mass(term) == pytest.approx(1, abs=1e-15)
    assert parse(Piecewise((1, x > 3)), {x: (-np.inf, 5)}).axes[0].domain == (3, 5)


def test_touching_closed_pieces_leave_no_sliver():
    term = parse(Piecewise((1, (x >= 0) & (x <= 1)), (2, (x >= 1) & (x <= 2))))
    assert len(term.axes[0].edges) == 3
    assert value(term, x=1.0) == 1


def test_what_lies_outside_a_domain_is_ignored():
    term = parse(Piecewise((sp.sin(x), x < 0), (1, (y > 0) & (y < 3))), {x: (0, 1)})
    assert mass(term) == pytest.approx(3)


def test_scope_and_its_order():
    term = parse(sp.Poly(y * x, y, x), {"z": (0, 1), y: (0, 1), x: (0, 1)}, {"k": ["a", "b"]})
    assert term.variables == ("z", "y", "x", "k")
    assert mass(term) == pytest.approx(0.5)
    assert parse(np.float64(2.5)).coefs == 2.5


def test_a_symbol_stands_for_the_node_of_its_name():
    expression = sp.Symbol("0", positive=True) * sp.Symbol("('x', 1)") * sp.Symbol("0")
    term = parse(expression, {0: (0, 1), ("x", 1): (0, 2)})
    assert term.variables == (0, ("x", 1))
    assert mass(term) == pytest.approx(2 / 3)
    assert parse(Piecewise((1, abs(sp.Symbol("7")) < 1)), variables=[7]).variables == (7,)


def test_states_by_dict_by_equation_and_as_numbers():
    states = {"k": [1, 2], "sky": ["clear", "E"]}
    by_dict = {(1, "clear"): x, (2, "clear"): 2 * x, (2, "E"): 5, (1, "E"): 0}
    by_equation = Piecewise((k * x, Eq(sp.Symbol("sky"), sp.Symbol("clear"))), (5, k > 1))
    for expression in (by_dict, by_equation):
        term = parse(expression, {x: (0, 1)}, states)
        assert term.variables == ("x", "k", "sky")
        np.testing.assert_allclose(term.summed(["x"]).coefs, [[0.5, 0], [1, 5]])
    assert parse(Piecewise((1, k), (2, True)), None, {k: [False, True]}).coefs.tolist() == [2, 1]
    assert parse({(0, 1): 3, "b": 4}, None, {k: ["b", (0, 1)]}).coefs.tolist() == [4, 3]


def test_an_equation_gives_a_continuous_variable_an_atom():
    term = parse(Piecewise((0.7, Eq(x, 0)), (0.6 * x, (x >= 0) & (x <= 1))))
    assert term.axes[0].recording.atoms == (0,)
    assert (mass(term), value(term, x=0.0)) == pytest.approx((1, 0.7))


UNIT = {"x": (0, 1), "y": (0, 1)}


@pytest.mark.parametrize(
    "piece",
    [sp.sin(x), 1 / x, sp.sqrt(x), exp(x**2), exp(x * y), x**y, sp.I * x, exp(sp.I * x), sp.nan, sp.oo * x],
    ids=str,
)
def test_other_functions_are_refused(piece):
    with pytest.raises(ValueError, match="DistributionCPD") as error:
        parse(Piecewise((piece, x < 0.5), (1, True)), UNIT)
    assert str(piece) in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Piecewise((1, x < y), (0, True)), UNIT), "x < y.*DistributionCPD"),
        ((Piecewise((1, x**2 < 0.5), (0, True)), UNIT), "compare one variable"),
        ((x * y, {"x": (0, 1)}), "'y' needs a bounded domain"),
        ((Piecewise((1, x > 0)),), "'x' needs a bounded domain"),
        ((x, {"x": (1, 0)}), "domain of 'x'"),
        ((x, {"x": (0, np.nan)}), "domain of 'x'"),
        ((x, {"x": (0, 1)}, {x: [0, 1]}), "'x' is in both"),
        ((1, None, {"k": ["a", "a"]}), "states of 'k'"),
        (({"a": 1}, None, {"k": ["a", "b"]}), "no expression for {'k': 'b'}"),
        (({"a": 1, "c": 1}, None, {"k": ["a", "b"]}), "'c' is not a state of 'k'"),
        (({"a": 1},), "state_names"),
        ((Piecewise((1, Eq(k, 3))), None, {"k": [1, 2]}), "not a state of 'k'"),
        ((k, None, {"k": ["a", "b"]}), "'k' is used as a number"),
        ((exp(x), {"x": (0, 800)}), "too large"),
        ((x**40, {"x": (0, 1e9)}), "too large"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        parse(*arguments)


@pytest.mark.parametrize("expression", ["x**2", {"a": "1/0"}, None, x < 1])
def test_text_is_never_evaluated(expression):
    with pytest.raises(TypeError, match="sympy expression"):
        parse(expression, UNIT, {"k": ["a"]})


def test_large_tables_are_refused():
    many = sp.symbols("v:12")
    with pytest.raises(limits.TooLargeError):
        parse(sum(v**9 for v in many), dict.fromkeys(many, (0, 1)))
    with pytest.raises(limits.TooLargeError):
        parse((x + 1) ** 10**9, UNIT)
