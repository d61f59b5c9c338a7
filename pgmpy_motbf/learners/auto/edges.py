"""Pilots for densities that end abruptly: the exponential of a polynomial, truncated to an interval."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.polynomial import legendre

from ...bases import gauss_nodes
from ..newton import ascend
from ..softmax import softmax
from .features import Design, Standardised
from .pilot import Candidate
from .sample import Inputs, Sample

# The rows that can show an edge; and the rows and features of a fit, which keep it quicker than the other pilots.
_LEAST_ROWS, _MAX_ROWS, _MAX_FEATURES = 12, 5000, 16
# (Degree of the polynomial, how many of its terms depend on the parents); and the rows that the last one needs.
_SHAPES, _QUARTIC_ROWS = ((0, 0), (1, 1), (2, 1), (4, 2)), 100
# Minus the log prior probability of each degree past the first: decay from a bound is as plain as a Gaussian.
_DEGREE_PENALTY = 1.5
# Equally likely cells, and as many equally wide ones, of the rule that normalises a finished fit.
_FINE_CELLS = 10
# How much sparser than the middle the rows at an edge may be: most where they all but touch a known bound, less for
# more than the last number of rows, and least for fewer, which show an edge by chance.
_SPARSER_AT_BOUND, _SPARSER_IF_MANY, _SPARSER_IF_FEW, _MANY_ROWS = 4, 2, 1.3, 100
# Rows that weigh less than this part of the mean, as in a class to which they do not belong, show no edge.
_LIGHT = 0.2
# In gaps between rows: how near a bound is the edge, and else how far past the last row it is put.
_GAPS_TO_BOUND, _GAPS_PAST = 5, 1.5
# Prior precisions. Intercepts are all but free; a parent's effect is held more tightly on each higher term.
_INTERCEPT_PRECISION, _EFFECT_PRECISION = 1e-3, 2.0
# The quantiles that cut the coarse rule of a fit; the nats of a step that end the fit, and its most steps.
_COARSE_LEVELS, _ENOUGH, _STEPS = [0, 0.1, 0.5, 0.9, 1], 0.01, 30


def hard_edge(x: np.ndarray, weights: np.ndarray, bound: float) -> float | None:
    """Return where the density starts, if its lowest values lie as densely as the middle ones; else None.

    That is `bound` if the sample comes as near to it as chance would, and otherwise a little below the sample.
    """
    order = np.argsort(x)
    x, below = x[order], weights[order].cumsum()
    near = int(np.clip(len(x) ** 0.5, 4, len(x) // 3))
    gap = (x[near] - x[0]) / near
    middle_gap = (x[3 * len(x) // 4] - x[len(x) // 4]) / (len(x) / 2)
    is_at_bound, is_light = x[0] - bound < 2 * gap, below[near] < _LIGHT * below[-1] * near / len(x)
    sparser = (
        _SPARSER_AT_BOUND if is_at_bound else _SPARSER_IF_MANY if len(x) > _MANY_ROWS else _SPARSER_IF_FEW
    )
    if not 0 < gap < sparser * middle_gap or is_light:
        return None
    return bound if x[0] - bound < _GAPS_TO_BOUND * gap else float(x[0] - _GAPS_PAST * gap)


@dataclass(frozen=True)
class LogPolynomial:
    """The density that is proportional to ``exp(sum_j (coefs @ design)[j] * P[j](x))``, for Legendre polynomials P.

    Attributes
    ----------
    cuts : ndarray
        The ends of the density and points between them. Gauss's rule on these cells normalises it.
    data_range : (float, float)
        What is mapped to [-1, 1].
    design : Design
    coefs : ndarray, (term, feature)
    """

    cuts: np.ndarray
    data_range: tuple[float, float]
    design: Design
    coefs: np.ndarray

    @cached_property
    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The (term, node) polynomials, and the (node, 1) log weights."""
        nodes, widths = (part.ravel() for part in gauss_nodes(self.cuts, 4))
        return self.terms(nodes), np.log(widths)[:, None]

    def terms(self, x: np.ndarray) -> np.ndarray:
        """Return the (term, point) polynomials, which go on as straight lines past the data."""
        (low, high), degree = self.data_range, len(self.coefs)
        t = (x - (low + high) / 2) / ((high - low) / 2)
        inside, order = np.clip(t, -1, 1), np.arange(1, degree + 1)[:, None]
        slopes = order * (order + 1) / 2 * np.where(order % 2, 1.0, np.sign(t))
        return legendre.legvander(inside, degree).T[1:] + slopes * (t - inside)

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        natural, (at_nodes, log_widths) = self.coefs @ self.design(inputs), self.rule
        return np.einsum("ij,ij->j", natural, self.terms(x)) - softmax(at_nodes.T @ natural + log_widths)[1]

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        nodes, widths = gauss_nodes(np.clip(edges, *self.cuts[[0, -1]]), 2)
        logs = self.terms(nodes.ravel()).T @ (self.coefs @ self.design(inputs))
        return (
            softmax(logs + np.log(widths.reshape(-1, 1) + 1e-300))[0].reshape(len(nodes), 2, -1).sum(axis=1)
        )


class _Posterior:
    """The log posterior of a `LogPolynomial` at (term, feature) `coefs`, of which only the `free` ones move."""

    def __init__(
        self,
        pilot: LogPolynomial,
        free: np.ndarray,
        features: np.ndarray,
        at_rows: np.ndarray,
        weights: np.ndarray,
        coefs: np.ndarray,
    ) -> None:
        (self.at_nodes, log_widths), self.free, self.coefs = pilot.rule, free, coefs
        self.features, self.at_rows, self.weights = features, at_rows, weights
        term, feature = np.nonzero(free)
        self.precisions = np.where(feature == 0, _INTERCEPT_PRECISION, _EFFECT_PRECISION * (term + 1.0) ** 2)
        natural = coefs @ features
        self.masses, log_norm = softmax(self.at_nodes.T @ natural + log_widths)
        logs = np.einsum("ij,ij->j", natural, at_rows) - log_norm
        self.objective = float(weights @ logs - 0.5 * self.precisions @ coefs[free] ** 2)

    def newton_step(self) -> tuple[np.ndarray, float]:
        (term, feature), at_nodes, features = np.nonzero(self.free), self.at_nodes, self.features
        means = at_nodes @ self.masses
        squares = np.tensordot(at_nodes[:, None] * at_nodes, self.masses, 1)
        covariance = (squares - means[:, None] * means) * self.weights
        hessian = np.array(
            [(covariance[a, term] * features[feature]) @ features[b] for a, b in zip(term, feature)]
        )
        self.inverse = np.linalg.inv(hessian.reshape(len(term), len(term)) + np.diag(self.precisions))
        self.scores, step = (self.at_rows - means)[term] * features[feature], np.zeros(self.free.shape)
        gradient = self.scores @ self.weights - self.precisions * self.coefs[self.free]
        step[self.free] = self.inverse @ gradient
        return step, float(gradient @ step[self.free])

    def optimism(self) -> np.ndarray:
        """Return how far each row has raised its log density, by one Newton step away from it."""
        return self.weights * np.einsum("ij,ij->j", self.inverse @ self.scores, self.scores)


def _fitted(sample: Sample, span: tuple[float, float], design: Design, degree: int, moving: int) -> Candidate:
    """Fit a polynomial of some `degree`, whose first `moving` terms depend on the parents."""
    part = sample.take(slice(_MAX_ROWS))
    features, ends = design(part.inputs), np.quantile(part.x, _COARSE_LEVELS)
    free = np.zeros((degree, len(features)), dtype=bool)
    free[:, 0], free[:moving] = True, True
    coarse = np.array([*span, *ends[1:], (ends[3] + ends[4]) / 2, (ends[0] + ends[1]) / 2])
    pilot = LogPolynomial(np.unique(coarse.clip(*span)), (ends[0], ends[-1]), design, 0.0 * free)
    fit = ascend(
        partial(_Posterior, pilot, free, features, pilot.terms(part.x), part.weights),
        pilot.coefs,
        _ENOUGH,
        _STEPS,
    )
    # A fit can hide a spike between its few nodes, so a finer rule normalises what it claims.
    levels = np.linspace(0, 1, _FINE_CELLS + 1)
    fine = np.concatenate([span, np.quantile(part.x, levels), ends[0] + np.ptp(ends) * levels])
    pilot = replace(pilot, cuts=np.unique(fine.clip(*span)), coefs=fit.coefs)
    held_out = pilot.logpdf(sample.x, sample.inputs)
    held_out[:_MAX_ROWS] -= fit.optimism()
    return Candidate(pilot, held_out, _DEGREE_PENALTY * max(degree - 1, 0))


def edge_candidates(
    sample: Sample, support: tuple[float, float]
) -> tuple[tuple[float, ...], list[Candidate]]:
    """Return the hard edges that the sample seems to have, and pilots that end at them."""
    x, weights, design = sample.x, sample.weights, Design(Standardised.linear(sample), reach=0.0)
    features = len(design(sample.inputs.take(slice(1))))
    if len(x) < _LEAST_ROWS or features > _MAX_FEATURES:
        return (), []
    lower, upper = hard_edge(x, weights, support[0]), hard_edge(-x, weights, -support[1])
    edges = tuple(sign * edge for sign, edge in ((1, lower), (-1, upper)) if edge is not None)
    if not edges:
        return (), []
    span = (
        max(x.min() - np.ptp(x), support[0]) if lower is None else lower,
        min(x.max() + np.ptp(x), support[1]) if upper is None else -upper,
    )
    # A flat density needs two edges, and would ignore any parent.
    flat = len(edges) == 2 and features == 1
    shapes = _SHAPES[not flat : -1 if sample.size < _QUARTIC_ROWS else None]
    # An edge that is taken from the sample flatters it by about a nat.
    guessed = sum(edge not in support for edge in edges)
    fits = (_fitted(sample, span, design, *shape) for shape in shapes)
    return edges, [
        Candidate(fit.pilot, fit.held_out - guessed / sample.size, fit.penalty + guessed) for fit in fits
    ]
