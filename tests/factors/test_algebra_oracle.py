"""The algebra of factors on unrelated partitions, against sympy's exact integration."""

import random

import pandas as pd
import pytest
import sympy as sp

from pgmpy_motbf import MoTBFCPD, MoTBFFactor
from tests.sympy_oracle import Exact, declared, random_function, random_points

SPACES = {"x": (-1, 2), "y": (0, 1), "z": (3, 5), "k": ["low", "mid", "high"]}
# The scope of each of two factors, and whether it has exponentials.
PAIRS = [
    (("x", False), ("x", False)),
    (("xy", False), ("yx", False)),
    (("xk", False), ("yx", False)),
    (("x", False), ("kz", False)),
    (("xy", False), ("zy", False)),
    (("k", False), ("xk", True)),
    (("x", True), ("x", True)),
    (("xy", True), ("yk", False)),
    (("xy", True), ("y", True)),
]


def spaces(names):
    return {name: SPACES[name] for name in names}


def draw(rng, names, exponential=False):
    exact = random_function(rng, spaces(names), rng.randint(2, 3), exponential)
    return MoTBFFactor.from_sympy(exact.expression(), **declared(spaces(names))), exact


def assert_same(factor, exact, rng):
    assert sorted(factor.scope()) == exact.names
    points = random_points(rng, spaces(exact.names), 6)
    expected = [exact.value(point) for point in points]
    assert list(factor.pdf(pd.DataFrame(points))) == pytest.approx(expected, rel=1e-10, abs=1e-13)


@pytest.fixture(params=range(len(PAIRS)), ids=lambda seed: str(PAIRS[seed]))
def pair(request):
    rng = random.Random(request.param)
    return rng, *(draw(rng, *scope) for scope in PAIRS[request.param])


def test_product_and_its_marginals(pair):
    rng, (first, a), (second, b) = pair
    product, exact = first * second, a * b
    assert_same(product, exact, rng)
    for name in rng.sample(exact.names, len(exact.names) - 1):
        product, exact = product.marginalize([name], inplace=False), exact.without(name)
        assert_same(product, exact, rng)
    assert_same(product.normalize(inplace=False), exact * (1 / exact.total()), rng)


def test_sum(pair):
    rng, (first, a), (second, b) = pair
    total = first + second
    points = random_points(rng, spaces(total.scope()), 6)
    expected = [a.value(point) + b.value(point) for point in points]
    assert list(total.pdf(pd.DataFrame(points))) == pytest.approx(expected, rel=1e-10)


def test_restriction(pair):
    rng, (first, a), (second, b) = pair
    product, exact = first * second, a * b
    for name in exact.names if len(exact.names) > 1 else ():
        (point,) = random_points(rng, spaces([name]), 1)
        assert_same(product.reduce(list(point.items()), inplace=False), exact.at(point), rng)
    assert_same(first, a, rng)


def test_the_pieces_of_a_product_integrate_to_its_mass(pair):
    _, (first, a), (second, b) = pair
    boxes = [
        (
            {
                name: side if isinstance(side, str) else (side.start, side.end)
                for name, side in region.items()
            },
            function.as_expr(),
        )
        for region, function in (first * second).pieces
    ]
    assert float(Exact(boxes).total()) == pytest.approx(float((a * b).total()), rel=1e-10)


@pytest.mark.parametrize("exponential", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_marginal_as_a_distribution(seed, exponential):
    rng = random.Random(seed)
    (first, a), (second, b) = draw(rng, "xy", exponential), draw(rng, "x")
    density = (first * second).marginalize(["y"], inplace=False).normalize(inplace=False)
    exact = (a * b).without("y")
    exact *= 1 / exact.total()
    mean = (exact * sp.Symbol("x")).total()
    assert density.mean() == pytest.approx(float(mean), abs=1e-10)
    assert density.var() == pytest.approx(float((exact * (sp.Symbol("x") - mean) ** 2).total()), rel=1e-10)
    for point in (-0.75, 0.3, 1.9):
        below = exact.within("x", -1, point).total()
        assert density.cdf(point) == pytest.approx(float(below), rel=1e-10)
        assert density.sf(point) == pytest.approx(float(1 - below), rel=1e-10)
        assert density.ppf(float(below)) == pytest.approx(point, abs=1e-10)


def test_signed_factors_on_domains_that_partly_overlap():
    x, rng = sp.Symbol("x"), random.Random(0)
    a = Exact([({"x": (-1, 1)}, x**3 - x / 2)])
    b = Exact([({"x": (0, sp.Rational(1, 3))}, -sp.exp(x)), ({"x": (1, 2)}, x - sp.Rational(3, 2))])
    first, second = (MoTBFFactor.from_sympy(exact.expression()) for exact in (a, b))
    assert_same(first + second, a + b, rng)
    assert_same(first * second, a * b, rng)


def test_small_polynomials_give_the_rationals_that_sympy_does():
    x, y = sp.symbols("x y")
    f, g = 3 * x**2 * y / 2 + sp.Rational(1, 3), (x - y) ** 2 + x / 5
    domains = {"x": (-1, 2), "y": (0, 1)}
    product = MoTBFFactor.from_sympy(f, domains=domains) * MoTBFFactor.from_sympy(g, domains=domains)
    assert product.pieces[0].function.as_expr() == sp.expand(f * g)
    marginal = product.marginalize(["y"], inplace=False)
    assert marginal.pieces[0].function.as_expr() == sp.integrate(sp.expand(f * g), (y, 0, 1))


@pytest.mark.parametrize("origin", [10**6, 10**9])
def test_a_product_far_from_zero(origin):
    t = sp.Symbol("x") - origin
    a = Exact([({"x": (origin, origin + 1)}, t**3 + 1)])
    half = origin + sp.Rational(1, 2)
    b = Exact([({"x": (origin, half)}, 2 - t), ({"x": (half, origin + 1)}, t**2)])
    product = MoTBFFactor.from_sympy(a.expression()) * MoTBFFactor.from_sympy(b.expression())
    points = [origin + step / 8 for step in range(8)]
    assert list(product.pdf(points)) == pytest.approx([(a * b).value({"x": p}) for p in points], rel=1e-10)


def test_opposite_rates_cancel_exactly():
    x = sp.Symbol("x")
    fall, rise = (MoTBFFactor.from_sympy(f, {x: (0, 3)}) for f in (x * sp.exp(-x / 3), sp.exp(2 * x / 3)))
    assert (fall * fall * rise).pieces[0].function == sp.Poly(x**2, x)


@pytest.mark.parametrize("origin", [0, 10**9])
def test_a_cpd_that_touches_zero_is_proper_in_any_units(origin):
    y, x = sp.Symbol("0"), sp.Symbol("x")
    t, inside = x - origin, (y >= 0) & (y <= 1)
    for slope, proper in ((1, True), (1 + sp.Rational(1, 10**7), False)):
        density = sp.Piecewise((1 + slope * t * (2 * y - 1), inside), (0, True))
        assert MoTBFCPD.from_sympy(0, density, ["x"], {x: (origin, origin + 1)}).is_valid_cpd() == proper
