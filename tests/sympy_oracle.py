"""Piecewise functions in sympy's exact arithmetic, sharing no code with the package."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product

import sympy as sp


def _number(value):
    """Keep a rational exact, and a sum of exponentials to fifty digits."""
    return value if value.is_Rational else value.evalf(50)


@cache
def _antiderivative(function, symbol):
    return sp.integrate(sp.powsimp(function), symbol)


@cache
def _integral(function, symbol, lower, upper):
    antiderivative = _antiderivative(function, symbol)
    return _number(antiderivative.subs(symbol, upper) - antiderivative.subs(symbol, lower))


def _overlap(first, second):
    box = first | second
    for name in first.keys() & second.keys():
        if isinstance(box[name], tuple):
            box[name] = max(first[name][0], second[name][0]), min(first[name][1], second[name][1])
            if box[name][0] >= box[name][1]:
                return None
        elif first[name] != second[name]:
            return None
    return box


@dataclass
class Exact:
    """A sum of (box, expression) pairs. A box maps each name to a state or to [lower, upper)."""

    boxes: list

    @classmethod
    def merged(cls, pairs):
        totals = {}
        for box, function in pairs:
            key = tuple(sorted(box.items()))
            totals[key] = totals.get(key, 0) + function
        return cls([(dict(key), function) for key, function in totals.items()])

    def __add__(self, other):
        return Exact.merged(self.boxes + other.boxes)

    def __mul__(self, other):
        if not isinstance(other, Exact):
            return Exact([(box, function * other) for box, function in self.boxes])
        pairs = ((_overlap(a, b), f, g) for (a, f), (b, g) in product(self.boxes, other.boxes))
        return Exact.merged((box, f * g) for box, f, g in pairs if box is not None)

    @property
    def names(self):
        return sorted(self.boxes[0][0]) if self.boxes else []

    def without(self, *names):
        """Integrate or sum over `names`."""
        if not names:
            return self
        name, symbol, pairs = names[0], sp.Symbol(names[0]), []
        for box, function in self.boxes:
            if isinstance(box[name], tuple):
                parts = (
                    term.as_independent(symbol, as_Add=False)
                    for term in sp.Add.make_args(sp.expand(function))
                )
                function = sp.Add(*(c * _integral(part, symbol, *box[name]) for c, part in parts))
            pairs.append(({key: side for key, side in box.items() if key != name}, function))
        return Exact.merged(pairs).without(*names[1:])

    def at(self, point):
        """Fix the variables of `point` that this function has."""
        point = {name: value for name, value in point.items() if name in self.names}
        numbers = {sp.Symbol(name): sp.Rational(v) for name, v in point.items() if not isinstance(v, str)}
        return Exact.merged(
            ({name: side for name, side in box.items() if name not in point}, function.xreplace(numbers))
            for box, function in self.boxes
            if all(
                box[n] == v if isinstance(v, str) else box[n][0] <= v < box[n][1] for n, v in point.items()
            )
        )

    def total(self):
        return _number(sp.Add(*(function for _, function in self.without(*self.names).boxes)))

    def value(self, point):
        return float(self.at(point).total())

    def within(self, name, lower, upper):
        return self * Exact([({name: (sp.Rational(lower), sp.Rational(upper))}, sp.S.One)])

    def expression(self):
        """Write the function as a user might: a sum of one Piecewise a box."""

        def inside(name, side):
            symbol = sp.Symbol(name)
            if isinstance(side, str):
                return sp.Eq(symbol, sp.Symbol(side))
            return (symbol >= side[0]) & (symbol < side[1])

        return sp.Add(
            *(
                sp.Piecewise((function, sp.And(*map(inside, box, box.values()))), (0, True), evaluate=False)
                for box, function in self.boxes
            )
        )


def random_sides(rng, space, cells):
    """Return the states of a list, or a random rational partition of a (lower, upper) tuple."""
    if isinstance(space, list):
        return space
    lower, upper = map(sp.Rational, space)
    cuts = sorted(rng.sample(range(1, 21), cells - 1))
    return list(pairwise(lower + (upper - lower) * sp.Rational(cut, 21) for cut in [0, *cuts, 21]))


def random_share(rng, box, exponential):
    """Return a function between zero and one on `box`: a mix of two products of ramps and decays."""
    products = [sp.Rational(rng.randint(1, 5), 10) for _ in range(2)]
    for name, side in box.items():
        if isinstance(side, tuple):
            offset = sp.Symbol(name) - side[0]
            ramp = offset / (side[1] - side[0])
            decay = sp.exp(-offset * sp.Rational(rng.randint(1, 3), 2)) if exponential else 1 - ramp
            products = [products[0] * ramp ** rng.randint(0, 2), products[1] * decay]
    return sum(products)


def random_function(rng, spaces, cells=2, exponential=False):
    """Return a function between zero and one, on partitions of its own."""
    sides = [random_sides(rng, space, cells) for space in spaces.values()]
    boxes = [dict(zip(spaces, chosen)) for chosen in product(*sides)]
    return Exact([(box, random_share(rng, box, exponential)) for box in boxes])


def random_points(rng, spaces, count):
    return [
        {
            n: rng.choice(space) if isinstance(space, list) else rng.uniform(*space)
            for n, space in spaces.items()
        }
        for _ in range(count)
    ]


def declared(spaces):
    """Return the keyword arguments of ``from_sympy``."""
    return {
        "domains": {name: space for name, space in spaces.items() if isinstance(space, tuple)},
        "state_names": {name: space for name, space in spaces.items() if isinstance(space, list)},
    }
