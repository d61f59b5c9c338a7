import pickle
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser
from sympy import Eq, Interval, Piecewise, Rational, exp

from pgmpy_motbf import limits
from pgmpy_motbf.bases import Cells, Recording, Splines, States, common_cells
from pgmpy_motbf.engine.terms import Term
from pgmpy_motbf.symbolic import parse, pieces, symbols, to_latex, to_sympy
from pgmpy_motbf.symbolic.names import latex_text

x, y = sp.symbols("x y")
AWKWARD = [0, "0", "a b", ("x", 1), "E", "lambda", "año_$", "__import__('os')"]


def random_term(*axes, seed=0):
    coefs = np.random.default_rng(seed).random([axis.size for axis in axes])
    return Term(("x", "y", "z")[: len(axes)], axes, coefs)


def values(term, points):
    return term.axes[0].design(points) @ term.coefs


@pytest.mark.parametrize(
    ("expression", "lower", "upper"),
    [
        (3 * x**2 / 2, -1, 1),
        (x**5 / 7 - 22 * x / 3 + Rational(1, 9), Rational(1, 3), Rational(12, 7)),
        ((x - 10**6) ** 3, 10**6, 10**6 + 1),
        (x * exp(-x / 3) + Rational(1, 2), 1, 4),
        (exp(x - 10**9), 10**9, 10**9 + 1),
    ],
    ids=str,
)
def test_what_goes_in_comes_out(expression, lower, upper):
    term = parse(expression, {x: (lower, upper)})
    assert to_sympy(term) == Piecewise((expression, (x >= lower) & (x <= upper)), (0, True))
    (piece,) = pieces(term)
    assert piece.region == {"x": Interval(lower, upper)}
    assert piece.function == (expression if expression.has(exp) else sp.Poly(expression, x))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.fractions(-3, 3, max_denominator=12), min_size=9, max_size=9), st.integers(-2, 1))
def test_small_rationals_stay_small_rationals(coefficients, lower):
    polynomial = sum(Rational(c) * x ** (n // 3) * y ** (n % 3) for n, c in enumerate(coefficients))
    term = parse(polynomial, {x: (lower, lower + 1), y: (Fraction(1, 3), 2)})
    assert pieces(term)[0].function.as_expr() == polynomial
    integral = sp.integrate(polynomial, (x, lower, lower + 1))
    assert pieces(term.summed(["x"]))[0].function.as_expr() == integral


@pytest.mark.parametrize(
    "basis",
    [
        Cells(50 + np.sqrt(np.arange(6)), 10),
        Cells([1e6, 1e6 + 0.7], 61),
        Cells([0, 1e-9], 61),
        Cells([-1e12, 3e12], 31),
        Splines(1e9 + np.sqrt([0, 1, 2, 2, 5]), bounds=(1e9 - 1, 1e9 + 4)),
        Splines([0, 0.1, 0.7], degree=0),
    ],
    ids=repr,
)
def test_polys_are_lossless_in_any_units(basis):
    term = random_term(basis)
    for region, function in pieces(term):
        assert isinstance(function, sp.Poly)
        points = np.linspace(float(region["x"].start), float(region["x"].end), 9)[1:-1]
        found = [float(function.eval(Rational(point))) for point in points]
        np.testing.assert_allclose(found, values(term, points), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "basis",
    [
        Cells(50 + np.sqrt(np.arange(6)), 10),
        Cells([0, 1e-9], 41),
        Cells([-1e12, 3e12], 31),
        Cells(1e6 + np.array([0, 0.5, 2]), 3, rates=(-np.pi, 0, 0.3)),
        Splines(1e9 + np.sqrt([0, 1, 2, 2, 5]), recording=Recording(atoms=(0.0, 1e9 + 1))),
    ],
    ids=repr,
)
def test_the_piecewise_evaluates_in_floating_point_and_reads_back(basis):
    term = random_term(basis)
    expression = to_sympy(term)
    points = np.concatenate([np.linspace(basis.lower, basis.upper, 33), basis.edges, basis.recording.atoms])
    expected = values(term, points)
    function = sp.lambdify(x, expression, "math")
    # An origin is a decimal, which floating point holds to half a step of x.
    slack = 1e-10 + np.spacing(basis.upper) / np.diff(basis.edges).min() * 3
    np.testing.assert_allclose([function(point) for point in points], expected, rtol=0, atol=slack)
    np.testing.assert_allclose(values(parse(expression), points), expected, rtol=0, atol=1e-11)
    assert float(expression.subs(x, points[5])) == pytest.approx(expected[5], abs=slack)
    assert expression.subs(x, 2 * basis.upper) == 0


def test_sympy_integrates_the_result():
    term = random_term(Splines(1e6 + np.sqrt(np.arange(4))))
    total = sp.integrate(to_sympy(term), (x, -sp.oo, sp.oo))
    assert float(total) == pytest.approx(float(term.summed(["x"]).coefs), rel=1e-13)


def test_thresholds_keep_their_side_even_with_a_cell_of_one_point():
    tenth = Rational(1, 10)
    first, second = (parse(Piecewise((x, test), (2, True)), {x: (0, 1)}) for test in (x <= tenth, x < tenth))
    assert [piece.region["x"] for piece in pieces(first)] == [Interval(0, tenth), Interval.Lopen(tenth, 1)]
    cells = common_cells(*first.axes, *second.axes)
    coefs = sum(cells.conversion(term.axes[0]) @ term.coefs for term in (first, second))
    total = Term(("x",), (cells,), coefs)
    assert [piece.function.as_expr() for piece in pieces(total)] == [2 * x, Rational(21, 10), 4]
    assert isinstance(pieces(total)[1].region["x"], Interval)
    expression = to_sympy(total)
    assert expression.subs(x, tenth) == expression.subs(x, 0.1) == Rational(21, 10)
    assert parse(expression).axes[0].edges.tolist() == cells.edges.tolist()


def test_atoms_come_first():
    term = Term(("x",), (Splines([0, 1], 0, recording=Recording(atoms=(0.5,))),), np.array([0.25, 0.75]))
    assert [piece.region["x"] for piece in pieces(term)] == [sp.FiniteSet(Rational(1, 2)), Interval(0, 1)]
    assert to_sympy(term).args[0] == (Rational(3, 4), Eq(x, Rational(1, 2)))


def test_names_stay_text_and_read_back():
    assert symbols(["x"]) == {"x": x}
    assert len(set(symbols(AWKWARD).values())) == len(AWKWARD)
    for name in AWKWARD[2:]:
        term = Term(
            (name, 0, "0"),
            (States(AWKWARD), Splines([0, 1], 1), States([True, 2.5])),
            np.arange(32.0).reshape(8, 2, 2),
        )
        expression = pickle.loads(pickle.dumps(to_sympy(term)))
        back = parse(expression, {0: (0, 1)}, {name: AWKWARD, "0": [True, 2.5]}).ordered(term.variables)
        np.testing.assert_allclose(back.summed([0]).coefs, term.summed([0]).coefs, rtol=1e-14)
        assert [piece.region[name] for piece in pieces(term)[::2]] == AWKWARD


def test_states_can_be_substituted_and_lambdified():
    sky = sp.Symbol("sky")
    expression = to_sympy(parse({"clear": x, "wet": 1 - x}, {x: (0, 1)}, {sky: ["clear", "wet"]}))
    assert expression.subs({sky: sp.Symbol("wet"), x: Rational(1, 4)}) == Rational(3, 4)
    function = sp.lambdify((sky, x), expression, "numpy")
    assert function(np.array(["clear", "wet"]), np.array([0.25, 0.25])).tolist() == [0.25, 0.75]


def test_a_large_tensor_is_read_lazily_and_never_whole():
    basis = Splines(np.arange(101.0))
    coefs = np.broadcast_to(basis.greville[:, None, None, None], (basis.size,) * 4)
    term = Term(tuple("xyzw"), (basis,) * 4, coefs)
    assert len(pieces(term)) == 100**4
    assert pieces(term)[-1].region["z"] == Interval(99, 100)
    assert pieces(term)[-1].function.as_expr() == x
    assert "100,000,000" in to_latex(term)
    with pytest.raises(IndexError):
        pieces(term)[100**4]
    with pytest.raises(limits.TooLargeError, match="reduce"):
        to_sympy(term)


def test_a_term_with_no_variable_is_a_number():
    assert to_sympy(Term((), (), np.array(0.25))) == Rational(1, 4)


def test_latex_is_short():
    term = parse({"a_b": sp.pi * sp.Symbol("m_g")}, {"m_g": (0, np.e)}, {"k": ["a_b"]})
    name = r"{\text{m}\_\text{g}}"
    row = rf"3.14159 {name} & 0 \leq {name} \leq 2.71828,\; k = \text{{a}}\_\text{{b}}"
    assert to_latex(term) == rf"\begin{{cases}} {row} \end{{cases}}"


@pytest.mark.parametrize("name", [*AWKWARD, r"}\input{f}", "50% #1 ^~<b>", "two\nlines"])
def test_any_name_is_valid_latex(name):
    text = latex_text(name)
    assert r"\input" not in text
    assert MathTextParser("path").parse(f"${text}$").width > 0
