"""Pilots for densities that end abruptly: the exponential of a polynomial, between two edges."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.polynomial import legendre

from ...bases import gauss_nodes
from ..newton import ascend
from ..softmax import softmax
from .features import Design
from .pilot import Candidate
from .sample import Inputs, Sample

_MAX_ROWS, _MAX_FEATURES = 5000, 16
# (Degree of the polynomial, how many of its terms depend on the parents).
_SHAPES = ((0, 0), (1, 1), (2, 1), (4, 2))
# Equally likely cells, and as many equally wide ones, of the rule that normalises a finished fit.
_FINE_CELLS = 10


def hard_edge(x: np.ndarray, weights: np.ndarray, bound: float) -> float | None:
    """Return where the density starts, if its lowest values lie as densely as the next ones; else None.

    That is `bound` if the sample comes as near to it as chance would, and otherwise a little below the sample.
    """
    order = np.argsort(x)
    x, below = x[order], weights[order].cumsum()
    near = int(np.clip(len(x) ** 0.5, 4, len(x) // 3))
    gap = (x[near] - x[0]) / near
    middle = (x[3 * len(x) // 4] - x[len(x) // 4]) / (len(x) / 2)
    # A known bound that the sample all but touches is likelier an edge than chance suggests.
    steep = 4 if x[0] - bound < 2 * gap else 2 if len(x) > 100 else 1.3
    if not 0 < gap < steep * middle or below[near] < 0.2 * below[-1] * near / len(x):
        return None
    return bound if x[0] - bound < 5 * gap else float(x[0] - 1.5 * gap)


class LogPolynomial:
    """A density on `span` whose log is a Legendre series, the lowest terms of which are linear in features."""

    def __init__(
        self, span: tuple[float, float], design: Design, sample: Sample, degree: int, moving: int
    ) -> None:
        self.span, self.design, self.degree = span, design, degree
        ends = np.quantile(sample.x, [0, 0.1, 0.5, 0.9, 1])
        self.bulk = (ends[0] + ends[-1]) / 2, (ends[-1] - ends[0]) / 2
        self._set_rule(np.array([*span, *ends[1:], (ends[3] + ends[4]) / 2, (ends[0] + ends[1]) / 2]))
        free = np.zeros((degree, len(features := design(sample.inputs))), dtype=bool)
        free[:, 0], free[:moving] = True, True
        fit = ascend(
            partial(_Fit, self, free, features, self.terms(sample.x), sample.weights), 0.0 * free, 0.01, 30
        )
        # A fit can hide a spike between its few nodes, so a finer rule normalises what it claims.
        shares = np.linspace(0, 1, _FINE_CELLS + 1)
        self._set_rule(np.concatenate([span, np.quantile(sample.x, shares), ends[0] + np.ptp(ends) * shares]))
        self.coefs = fit.coefs
        self.held_out = fit.held_out() - fit.logs + self.logpdf(sample.x, sample.inputs)

    def _set_rule(self, cuts: np.ndarray) -> None:
        """Normalise from now on by Gauss's rule between `cuts`."""
        nodes, widths = (part.ravel() for part in gauss_nodes(np.unique(np.clip(cuts, *self.span)), 4))
        self.at_nodes, self.log_widths = self.terms(nodes), np.log(widths)[:, None]

    def terms(self, x: np.ndarray) -> np.ndarray:
        """Return the (term, point) polynomials, which go on as straight lines past the sample."""
        t = (x - self.bulk[0]) / self.bulk[1]
        inside = np.clip(t, -1, 1)
        order = np.arange(1, self.degree + 1)[:, None]
        slopes = order * (order + 1) / 2 * np.sign(t) ** (order + 1)
        return legendre.legvander(inside, self.degree).T[1:] + slopes * (t - inside)

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        natural = self.coefs @ self.design(inputs)
        log_norm = softmax(self.at_nodes.T @ natural + self.log_widths)[1]
        return np.einsum("ij,ij->j", natural, self.terms(x)) - log_norm

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        nodes, widths = gauss_nodes(np.clip(edges, *self.span), 2)
        logs = self.terms(nodes.ravel()).T @ (self.coefs @ self.design(inputs))
        shares = softmax(logs + np.log(widths.reshape(-1, 1) + 1e-300))[0]
        return shares.reshape(len(nodes), 2, -1).sum(axis=1)


class _Fit:
    """A `LogPolynomial` at (term, feature) `coefs`, of which only the `free` ones move, on some weighted rows."""

    def __init__(
        self,
        pilot: LogPolynomial,
        free: np.ndarray,
        features: np.ndarray,
        at_rows: np.ndarray,
        weights: np.ndarray,
        coefs: np.ndarray,
    ) -> None:
        self.at_nodes, self.free, self.coefs = pilot.at_nodes, free, coefs
        self.features, self.at_rows, self.weights = features, at_rows, weights
        term, feature = np.nonzero(free)
        self.precisions, natural = np.where(feature == 0, 1e-3, 2.0 * (term + 1.0) ** 2), coefs @ features
        self.shares, log_norm = softmax(pilot.at_nodes.T @ natural + pilot.log_widths)
        self.logs = np.einsum("ij,ij->j", natural, at_rows) - log_norm
        self.objective = float(weights @ self.logs - 0.5 * self.precisions @ coefs[free] ** 2)

    def newton_step(self) -> tuple[np.ndarray, float]:
        (term, feature), at_nodes, features = np.nonzero(self.free), self.at_nodes, self.features
        means = at_nodes @ self.shares
        squares = np.tensordot(at_nodes[:, None] * at_nodes, self.shares, 1)
        covariance = (squares - means[:, None] * means) * self.weights
        hessian = np.array(
            [(covariance[a, term] * features[feature]) @ features[b] for a, b in zip(term, feature)]
        )
        self.inverse = np.linalg.inv(hessian.reshape(len(term), len(term)) + np.diag(self.precisions))
        self.scores, step = (self.at_rows - means)[term] * features[feature], np.zeros(self.free.shape)
        pull = self.scores @ self.weights - self.precisions * self.coefs[self.free]
        step[self.free] = self.inverse @ pull
        return step, float(pull @ step[self.free])

    def held_out(self) -> np.ndarray:
        """Return each row's log density one Newton step away from it."""
        return self.logs - self.weights * np.einsum("ij,ij->j", self.inverse @ self.scores, self.scores)


def edge_candidates(
    sample: Sample, design: Design, support: tuple[float, float]
) -> tuple[tuple[float, ...], Iterator[Candidate]]:
    """Return the hard edges that the sample seems to have, and pilots that end at them."""
    x, weights = sample.x, sample.weights
    if len(x) < 12 or len(design(sample.inputs.take(slice(1)))) > _MAX_FEATURES:
        return (), iter(())
    lower, upper = hard_edge(x, weights, support[0]), hard_edge(-x, weights, -support[1])
    edges = tuple(sign * edge for sign, edge in ((1, lower), (-1, upper)) if edge is not None)
    reach = np.ptp(x)
    span = (
        max(x.min() - reach, support[0]) if lower is None else lower,
        min(x.max() + reach, support[1]) if upper is None else -upper,
    )

    def candidates() -> Iterator[Candidate]:
        part, rest = sample.take(slice(_MAX_ROWS)), sample.take(slice(_MAX_ROWS, None))
        # A flat density needs two edges, and would ignore any parent.
        flat = len(edges) == 2 and not (len(sample.inputs.numbers) or sample.inputs.sizes)
        for degree, moving in _SHAPES[not flat : 3 if sample.size < 100 else None]:
            pilot = LogPolynomial(span, design, part, degree, moving)
            # Edges taken from the sample flatter it by about a nat each.
            guessed = sum(edge not in support for edge in edges)
            # Decay from a natural bound is as simple an answer as the Gaussian.
            price, doubt = guessed / sample.size, guessed + max(degree - 1, 0) * 1.5
            yield Candidate(
                pilot, np.append(pilot.held_out, pilot.logpdf(rest.x, rest.inputs)) - price, doubt
            )

    return edges, candidates() if edges else iter(())
