"""Regressions on parents that are known only at weighted quadrature nodes: the M-step for continuous latents.

Arrays broadcast against the axes (node, joint state of the discrete latents, row). Numbers are standardised.
A link's formulas use only ufuncs, so the same code is traced to write its CPD.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Flag
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import block_diag, helmert

from ..cpds import LOG_ROOT_TWO_PI, Values
from ..learners.auto.sample import atom_codes
from ..learners.softmax import softmax


class Form(Flag):
    """What a link may do beyond being linear-Gaussian or logistic."""

    LINE = 0
    GROUPS = 1
    """Slopes and noise differ among the states of a discrete parent."""
    BEND = 2
    WIGGLE = 4
    CROSS = 8
    """Two numbers act through their product."""
    SPREAD = 16
    """The noise widens along a number."""
    SHAPE = 32
    """The noise is a mixture of Gaussians; or the states have no order."""


# The knots and width of the hyperbolas that bend a link. They are smooth, for quadrature, and straight far out.
_HYPERBOLAS = {Form.BEND: (np.array([-1.5, 0.0, 1.5]), 2.0), Form.WIGGLE: (np.linspace(-2.8, 2.8, 9), 0.7)}
# Prior precisions: one that only keeps a separated logit finite, and one that restrains curves past the data.
_VAGUE_PRECISION, _CURVE_PRECISION = 0.02, 0.3
# The log of the noise follows a parent for about this many standard deviations.
_SPREAD_REACH = 3.0
# Weights, means and deviations that are nearly one Gaussian, but can turn skewed, split or heavy-tailed.
_FIRST_MIXTURE = np.array([[0.4, 0.4, 0.2], [-0.75, 0.75, 0.0], [0.55, 0.55, 1.25]])
# A component may be only so much narrower than the whole noise, or it would settle on a repeated value.
_NARROWEST = 0.1
# Times that a losing Newton step is halved before it is given up.
_HALVINGS = 12
# A lone parent of a state is rounded to these, if it has more values: the cost is then that of counting.
_LATTICE = np.linspace(-12.0, 12.0, 4097)


def _summed(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an array added up over the axes that `shape` lacks, and flattened."""
    axes = tuple(at for at, size in enumerate(shape) if size < array.shape[at])
    return (array.sum(axis=axes) if axes else array).ravel()


def _design(features: Sequence[Any]) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the (feature, case) matrix, and the shape of the cases: rows count only if a feature varies by row."""
    stacked = np.array(np.broadcast_arrays(np.ones((1, 1, 1)), *features)[1:])
    return stacked.reshape(len(features), -1), stacked.shape[1:]


def _newton(
    features: Sequence[Any], coefs: np.ndarray, priors: np.ndarray, slope: np.ndarray, curvature: np.ndarray
) -> np.ndarray:
    """Return `coefs` after a Newton step, from the derivatives of the objective in their sum at each node."""
    design, shape = _design(features)
    hessian = (design * _summed(curvature, shape)) @ design.T + np.diag(priors)
    return coefs + np.linalg.solve(hessian, design @ _summed(slope, shape) - priors * coefs)


def _dot(coefs: np.ndarray, features: Sequence[Any]) -> Any:
    return sum((coef * feature for coef, feature in zip(coefs.tolist(), features)), 0.0)


@dataclass(frozen=True)
class Link(ABC):
    """The distribution of a node given its parents.

    Attributes
    ----------
    node : Hashable
    parents : dict
        The number of states of each; zero for a number.
    form : Form
    parts : tuple of ndarray
        The parameters, which may take any values.
    """

    node: Hashable
    parents: dict[Hashable, int]
    form: Form = Form.LINE
    parts: tuple[np.ndarray, ...] = ()

    def _inputs(self, values: Values) -> tuple[list[Any], list[Any]]:
        """Return the parents that are numbers, and an indicator of each state but the first of the others."""
        flags = [1.0 * (values[v] == k) for v, size in self.parents.items() for k in range(1, size)]
        return [values[v] for v, size in self.parents.items() if not size], flags

    def features(self, values: Values) -> list[Any]:
        """Return the functions of the parents of which the mean, or each logit, is a weighted sum."""
        numbers, flags = self._inputs(values)
        found = [1.0, *numbers, *flags]
        if Form.GROUPS in self.form:
            found += [flag * x for flag in flags for x in numbers]
        if Form.CROSS in self.form:
            found += [x * y for x, y in combinations(numbers, 2)]
        for form, (knots, width) in _HYPERBOLAS.items():
            if form in self.form:
                found += [np.sqrt(np.square(x - k) + width**2) - width for x in numbers for k in knots]
        return found

    @cached_property
    def priors(self) -> np.ndarray:
        """The precision of the coefficient of each feature."""
        count = len(self.features(dict.fromkeys(self.parents, 0.0)))
        linear = 1 + sum(size - 1 if size else 1 for size in self.parents.values())
        return np.where(np.arange(count) < linear, _VAGUE_PRECISION, _CURVE_PRECISION)

    @property
    def log_prior(self) -> float:
        """The log of the prior density of the coefficients, up to a constant."""
        return -0.5 * float((self.priors * self.parts[0] ** 2).sum())

    @property
    def is_gaussian(self) -> bool:
        """Whether the link is a linear Gaussian in each joint state of its discrete parents."""
        return type(self) is NumberLink and self.form in Form.GROUPS

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of free parameters."""

    @abstractmethod
    def blank(self, form: Form) -> "Link":
        """Return a link of another form, yet to be fitted."""

    @abstractmethod
    def logs(self, values: Values) -> np.ndarray:
        """Return the log density of the node."""

    @abstractmethod
    def refit(self, values: Values, weights: np.ndarray) -> "Link":
        """Return a link under which the weighted logs are higher."""


@dataclass(frozen=True)
class NumberLink(Link):
    """A number that is its mean, plus noise times the exponential of its spread.

    The parts are the coefficients of the mean, those of the spread, and the (3, component) log weights, means and
    log deviations of the noise, which is never below `least`.
    """

    least: float = 0.0

    def _spread_features(self, values: Values) -> list[Any]:
        numbers, flags = self._inputs(values)
        numbers = numbers if Form.SPREAD in self.form else []
        return [*(flags if Form.GROUPS in self.form else ()), *(np.tanh(x / _SPREAD_REACH) for x in numbers)]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts) - 2

    def blank(self, form: Form) -> "NumberLink":
        link = replace(self, form=form)
        spread_features = link._spread_features(dict.fromkeys(self.parents, 0.0))
        return replace(
            link, parts=(np.zeros(len(link.priors)), np.zeros(len(spread_features)), np.zeros((3, 1)))
        )

    def gaussian(self, values: Values) -> tuple[Any, Any]:
        """Return the mean and the standard deviation, with the noise taken as one Gaussian."""
        means, spreads, (logits, centres, log_sds) = self.parts
        weights, scale = softmax(logits)[0], np.exp(_dot(spreads, self._spread_features(values)))
        sd = np.sqrt(weights @ (np.exp(2 * log_sds) + (centres - weights @ centres) ** 2))
        mean = _dot(means, self.features(values))
        return mean + float(weights @ centres) * scale if len(weights) > 1 else mean, float(sd) * scale

    def _components(self, noise: np.ndarray) -> np.ndarray:
        logits, centres, log_sds = self.parts[2][..., None, None, None]
        peaks = logits - softmax(logits)[1] - log_sds - LOG_ROOT_TWO_PI
        return peaks - np.square(noise - centres) * (0.5 * np.exp(-2 * log_sds))

    def logs(self, values: Values) -> np.ndarray:
        spread = _dot(self.parts[1], self._spread_features(values))
        residual = values[self.node] - _dot(self.parts[0], self.features(values))
        logs = self._components(residual * np.exp(-spread))
        return (logs[0] if len(logs) == 1 else softmax(logs)[1]) - spread

    def refit(self, values: Values, weights: np.ndarray) -> "NumberLink":
        """Take one conditional step in each part. For a linear Gaussian that is weighted least squares."""
        means, spreads, (_, centres, log_sds) = self.parts
        x, features, spread_features = values[self.node], self.features(values), self._spread_features(values)
        unit = np.exp(-_dot(spreads, spread_features))
        noise = (x - _dot(means, features)) * unit
        responsibilities = softmax(self._components(noise))[0] if len(centres) > 1 else np.ones((1, 1, 1, 1))
        # The expected log density of the noise z is -precision * z**2 / 2 + linear * z.
        precision, linear = np.tensordot(
            np.exp(-2 * log_sds) * [np.ones_like(centres), centres], responsibilities, 1
        )
        slope = weights * (unit * (precision * noise - linear))
        means = _newton(features, means, self.priors, slope, weights * (precision * unit**2))
        residual = x - _dot(means, features)
        if spread_features:
            noise = residual * unit
            excess = noise * (precision * noise - linear)
            # Fisher's information, 2, bounds the step. The intercept is left to the noise's own deviations.
            curvature = weights * np.maximum(excess + precision * noise**2, 2.0)
            priors = np.full(len(spreads) + 1, _VAGUE_PRECISION)
            spreads = _newton(
                [1.0, *spread_features], np.r_[0, spreads], priors, weights * (excess - 1), curvature
            )[1:]
            unit = np.exp(-_dot(spreads, spread_features))
        return replace(self, parts=(means, spreads, self._noise(residual * unit, weights * responsibilities)))

    def _noise(self, noise: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the last part, from the weight that each component has of each value."""
        flat, weights = np.broadcast_to(noise, weights.shape[1:]).ravel(), weights.reshape(len(weights), -1)
        mass = weights.sum(axis=1) + 1e-9
        centres, squares = weights @ flat / mass * (len(mass) > 1), weights @ np.square(flat) / mass
        least = max(self.least, _NARROWEST * np.sqrt(mass @ squares / mass.sum()))
        sds = np.sqrt(np.maximum(squares - centres**2, least**2))
        if Form.SHAPE in self.form and len(mass) == 1:
            mass, centres, sds = _FIRST_MIXTURE * np.array([[1.0], sds, sds])
        return np.array([np.log(mass / mass.sum()), centres, np.log(sds)])


@dataclass(frozen=True)
class StateLink(Link):
    """A softmax over some `states`, whose one part has axes (state, feature).

    Unless the form has `SHAPE`, each step from a state to the next has the same slopes: Muraki's generalised
    partial credit model, which for two states is the two-parameter logistic.
    """

    states: int = 2

    @cached_property
    def _free(self) -> np.ndarray:
        """The directions in which the (feature, state) coefficients may move, as columns."""
        every, steps = helmert(self.states).T, np.c_[: self.states] - (self.states - 1) / 2
        slopes = every if Form.SHAPE in self.form or self.states < 3 else steps
        return block_diag(every, *[slopes] * (len(self.priors) - 1))

    @property
    def size(self) -> int:
        return self._free.shape[1]

    def blank(self, form: Form) -> "StateLink":
        link = replace(self, form=form)
        return replace(link, parts=(np.zeros((self.states, len(link.priors))),))

    def probabilities(self, values: Values) -> list[Any]:
        """Return the probability of each state."""
        features = self.features(values)
        logits = [_dot(coefs, features) for coefs in self.parts[0]]
        peak = logits[0]
        for logit in logits[1:]:
            peak = np.maximum(peak, logit)
        odds = [np.exp(logit - peak) for logit in logits]
        total = sum(odds)
        return [term / total for term in odds]

    def _cases(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return the (feature, case) matrix, and the place of each node in a flat (state, case) table."""
        name, places = next(iter(self.parents), None), None
        if list(self.parents.values()) == [0] and np.size(values[name]) > len(_LATTICE):
            steps = np.rint((values[name] - _LATTICE[0]) / (_LATTICE[1] - _LATTICE[0]))
            if steps.min() >= 0 and steps.max() < len(_LATTICE):
                places, values = steps.astype(np.intp), {**values, name: _LATTICE}
        design, shape = _design(self.features(values))
        places = np.arange(design.shape[1]).reshape(shape) if places is None else places
        return design, np.array(places + design.shape[1] * values[self.node], ndmin=3, copy=None)

    def logs(self, values: Values) -> np.ndarray:
        design, places = self._cases(values)
        logits = self.parts[0] @ design
        return (logits - softmax(logits)[1]).take(places)

    def refit(self, values: Values, weights: np.ndarray) -> "StateLink":
        """Take one Newton step, halved until it gains."""
        (coefs,), (design, places) = self.parts, self._cases(values)
        counts = np.bincount(places.ravel(), _summed(weights, places.shape), self.states * design.shape[1])
        counts = counts.reshape(self.states, -1)
        totals, sums = counts.sum(axis=0), counts @ design.T

        def objective(trial: np.ndarray) -> tuple[float, np.ndarray]:
            probabilities, log_norm = softmax(trial @ design)
            return (trial * (sums - 0.5 * self.priors * trial)).sum() - totals @ log_norm, probabilities

        before, probabilities = objective(coefs)
        spread = (design[:, None] * probabilities).reshape(coefs.size, -1)
        weighted = spread * totals
        hessian = np.diag(np.repeat(self.priors, self.states)) - weighted @ spread.T
        for k in range(self.states):
            hessian[k :: self.states, k :: self.states] += weighted[k :: self.states] @ design.T
        slope, free = (sums - self.priors * coefs).T.ravel() - spread @ totals, self._free
        step = (free @ np.linalg.solve(free.T @ hessian @ free, slope @ free)).reshape(-1, self.states).T
        trials = (coefs + step / 2**halved for halved in range(_HALVINGS))
        return replace(
            self, parts=(next((trial for trial in trials if objective(trial)[0] >= before), coefs),)
        )


@dataclass(frozen=True)
class HeapedLink(NumberLink):
    """A number that is often on one of some `atoms`. A fourth part is the softmax of none of them, and of each."""

    atoms: tuple[float, ...] = ()

    def _split(self) -> tuple[NumberLink, StateLink]:
        return (
            NumberLink(self.node, self.parents, self.form, self.parts[:3], self.least),
            StateLink(self.node, self.parents, self.form | Form.SHAPE, self.parts[3:], len(self.atoms) + 1),
        )

    def _codes(self, values: Values) -> np.ndarray:
        return atom_codes(values[self.node], self.atoms)

    @property
    def log_prior(self) -> float:
        return sum(link.log_prior for link in self._split())

    @property
    def size(self) -> int:
        return sum(link.size for link in self._split())

    def blank(self, form: Form) -> "HeapedLink":
        number, heap = self._split()
        return replace(self, form=form, parts=number.blank(form).parts + heap.blank(form).parts)

    def logs(self, values: Values) -> np.ndarray:
        (number, heap), codes = self._split(), self._codes(values)
        return heap.logs({**values, self.node: codes}) + number.logs(values) * (codes == 0)

    def refit(self, values: Values, weights: np.ndarray) -> "HeapedLink":
        (number, heap), codes = self._split(), self._codes(values)
        smooth = number.refit(values, weights * (codes == 0))
        return replace(self, parts=smooth.parts + heap.refit({**values, self.node: codes}, weights).parts)
