"""Between standardised links and the user's units: each latent's scale and sign, fixed CPDs, and the learned ones."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from scipy.optimize import fminbound, minimize

from ..bases import States
from ..cpds import DistributionCPD, Law, SavedFunction, Values
from ..cpds.families import Categorical, Normal
from ..cpds.laws import Traced
from ..cpds.tracing import trace
from ..limits import MAX_SETTINGS
from ..projection.gaussian import GaussianCPD
from .latent_steps import Block, Links, Posterior
from .links import Form, Link, NumberLink, StateLink

# Stands for the log of zero, so that a quadratic can still be fitted to a row's logs.
LEAST_LOG = -1e6
# A child that correlates less with a latent might take the other sign in another sample.
_TELLING = 0.2
# Nats a row by which the other sign must lead. A symmetric prior thus leaves the sign to the start.
_SIGN_CHANGE = 0.02
# A unit is only a start for EM, so Nelder-Mead may stop early.
_ROUGHLY = {"initial_simplex": [[0, 0], [1, 0], [0, 1]], "xatol": 0.01, "fatol": 1e-3, "maxiter": 60}
# The sizes among which the values of a latent are looked for.
_MAGNITUDES = 4.0 ** np.arange(-20, 21)


class Unit(NamedTuple):
    """A number is `centre` plus `scale` times its standardised value."""

    centre: float = 0.0
    scale: float = 1.0


Units = dict[Hashable, Unit]


@dataclass(frozen=True)
class FixedLink(Link):
    """The `law` of a CPD that stays as it is, and the `units` in which it is written."""

    law: Law | None = None
    units: Units = field(default_factory=dict)
    size, log_prior = 0, 0.0

    def blank(self, form: Form) -> Link:
        return self

    def refit(self, values: Values, weights: np.ndarray) -> Link:
        return self

    def logs(self, values: Values) -> np.ndarray:
        assert self.law
        given = {
            v: self.units[v].centre + self.units[v].scale * values[v] if v in self.units else values[v]
            for v in (self.node, *self.parents)
        }
        with np.errstate(all="ignore"):
            logs = self.law.log_density(given[self.node], given)
        return np.fmax(logs, LEAST_LOG) + np.log(abs(self.units.get(self.node, Unit()).scale))


def natural_unit(loss: Callable[[float], float]) -> Unit:
    """Return the one value of a latent that best suits some fixed CPDs, and how far from it `loss` is half a nat more.

    A user's law may be written in any units, so every order of magnitude is tried.
    """
    values = np.concatenate([-_MAGNITUDES[::-1], [0.0], _MAGNITUDES])
    # Of equal losses, that nearest to zero wins.
    at = int(np.lexsort([np.abs(values), [loss(x) for x in values]])[0].clip(1, len(values) - 2))
    ends = values[at - 1], values[at + 1]
    centre = min(values[at], fminbound(loss, *ends, xtol=1e-9 * np.ptp(ends)), key=loss)
    level = loss(centre) + 0.5
    wide = (step for step in _MAGNITUDES if min(loss(centre - step), loss(centre + step)) > level)
    return Unit(float(centre), float(next(wide, 1.0)))


def anchored(block: Block, links: Links, name: Hashable, values: Values, guesses: Sequence[Unit]) -> Unit:
    """Return the unit in which the guessed `values` of a latent best suit the fixed CPDs that it is in."""
    fixed = [v for v in links.values() if isinstance(v, FixedLink) and name in (v.node, *v.parents)]

    def unit(move: np.ndarray, guess: Unit) -> Unit:
        return Unit(guess.centre + guess.scale * move[0], guess.scale * np.exp(move[1]))

    def loss(move: np.ndarray, guess: Unit) -> float:
        moved = [replace(link, units={**link.units, name: unit(move, guess)}) for link in fixed]
        return -sum(float(np.mean(block.logs(link, values))) for link in moved)

    def at_one_value(x: float) -> float:
        moved = (replace(link, units={**link.units, name: Unit(x, 1.0)}) for link in fixed)
        return -sum(float(np.mean(block.logs(link, {**values, name: 0 * values[name]}))) for link in moved)

    guesses = [*guesses, natural_unit(at_one_value)]
    signed = [Unit(guess.centre, sign * guess.scale) for sign in (1, -1) for guess in guesses]
    fits = [(minimize(loss, [0, 0], (guess,), "Nelder-Mead", options=_ROUGHLY), guess) for guess in signed]
    best, guess = min(fits, key=lambda fit: fit[0].fun + _SIGN_CHANGE * (fit[1].scale < 0))
    return unit(best.x, guess)


def standardising(block: Block, found: Posterior, children: Mapping[Hashable, list], units: Units) -> Units:
    """Return `units` with the latents in `children` at mean 0 and variance 1, and rising with their first child.

    A child that hardly correlates with its latent is passed over. Latent children come before their parents.
    """
    values, units = block.values(found.nodes), dict(units)

    def moments(name: Hashable, weights: np.ndarray) -> tuple[float, float]:
        mean = (weights * values[name]).sum()
        return float(mean), float((weights * (values[name] - mean) ** 2).sum() + 1e-300) ** 0.5

    def correlation(name: Hashable, child: Hashable) -> float:
        weights = found.masses * (block.weights * block.present.get(child, 1.0))
        weights /= weights.sum()
        (mean, sd), (other, its_sd) = moments(name, weights), moments(child, weights)
        sign = np.sign(units.get(child, Unit()).scale)
        return sign * (weights * (values[name] - mean) * (values[child] - other)).sum() / (sd * its_sd)

    for name, below in children.items():
        mean, sd = moments(name, found.masses * (block.weights / block.weights.sum()))
        strongest = 0.0
        for child in below:
            if abs(strongest := max(strongest, correlation(name, child), key=abs)) >= _TELLING:
                break
        scale = (-1 if strongest < 0 else 1) / sd
        units[name] = Unit(-mean * scale, scale)
    return units


def as_cpd(link: Link, units: Units, states: Mapping[Hashable, States]) -> GaussianCPD | DistributionCPD:
    """Return a link as a CPD in the user's units. Its noise is taken as Gaussian."""

    def parameters(given: Values) -> Sequence[Any]:
        values = {v: (x - units[v].centre) / units[v].scale if v in units else x for v, x in given.items()}
        if isinstance(link, StateLink):
            return link.probabilities(values)
        assert isinstance(link, NumberLink)
        (mean, sd), (centre, scale) = link.gaussian(values), units[link.node]
        return centre + scale * mean, abs(scale) * sd

    discrete = {v: states[v] for v in link.parents if v in states}
    shape, numbers = [axis.size for axis in discrete.values()], [v for v in link.parents if v not in states]
    if link.is_gaussian and prod(shape) <= MAX_SETTINGS:
        # A line is read off at the centre and one unit along each number, in each joint state.
        centres, scales = np.reshape([units[v] for v in numbers], (-1, 2)).T
        codes = np.array(list(product(*map(range, shape)))).T[..., None]
        steps = centres[:, None] + scales[:, None] * np.eye(len(numbers) + 1)[1:]
        means, sds = (
            np.broadcast_to(part, (prod(shape), len(numbers) + 1))
            for part in parameters(dict(zip([*discrete, *numbers], [*codes, *steps])))
        )
        slopes = (means[:, 1:] - means[:, :1]) / scales
        beta = np.column_stack([means[:, 0] - slopes @ centres, slopes]).reshape(*shape, -1)
        names = {v: axis.names for v, axis in discrete.items()}
        return GaussianCPD(link.node, beta, sds[:, 0].reshape(shape), numbers, names)
    family = Categorical(states[link.node]) if link.node in states else Normal()
    inputs = [None] * len(link.parents)
    traced = Traced(*trace(lambda given: (family, parameters(dict(zip(link.parents, given)))), inputs, None))
    function = SavedFunction({v: states.get(v) for v in link.parents}, (0,) * len(inputs), (traced,), ())
    cpd = DistributionCPD(link.node, function, list(link.parents))
    vars(cpd)["details"] = {}
    return cpd


def checksum(cpd: Any) -> int | None:
    """Return a checksum by which a function from `as_cpd` is told from a user's, also once it has been saved."""
    if not isinstance(function := getattr(cpd, "fn", None), SavedFunction):
        return None
    return crc32(function.branches[0].expression.constants.tobytes())
