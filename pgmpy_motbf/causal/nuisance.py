"""The cross-fitted models of the treatment, of the outcome and of its being seen.

Rows are arrays by variable here, of numbers or the positions of states.
"""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..bases import Reals, States
from ..data import frame
from ..estimators import HybridEstimator
from ..inference.evidence import ExtrapolationWarning
from ..model import HybridBayesianNetwork

Rows = Mapping[Hashable, np.ndarray]

# Each model then sees four fifths of the rows.
_FOLDS = 5
_SEEN = ("outcome", "is seen")


class Roles(NamedTuple):
    """The variables of an effect, and their types. A `randomised` treatment is independent of the covariates."""

    treatment: Hashable
    outcome: Hashable
    covariates: list[Hashable]
    axes: dict[Hashable, States | Reals]
    randomised: bool


@dataclass(frozen=True)
class Conditional:
    """One `child` of a fitted `network`, given its parents."""

    network: HybridBayesianNetwork
    child: Hashable

    def _points(self, rows: Rows) -> dict[Hashable, np.ndarray]:
        """Return the cells that the network knows. A held-out number past its domain acts as the edge."""
        domains = self.network.domains
        return {
            name: rows[name].clip(*domains[name]) if name in domains else rows[name].astype(np.intp)
            for name in self.network
            if name in rows
        }

    def density(self, rows: Rows) -> np.ndarray:
        """Return the density, or probability, of each row's child."""
        law, points = self.network._network().laws[self.child], self._points(rows)
        with np.errstate(divide="ignore"):
            return np.exp(law.log_density(points[self.child], points))

    def mean(self, rows: Rows, scores: np.ndarray | None) -> np.ndarray:
        """Return the mean of the child in each row; of a discrete one, whose states count as these `scores`."""
        law = self.network._network().laws[self.child]
        points = self._points({name: rows[name] for name in law.parents})
        if isinstance(law.axis, States):
            return scores @ law.probabilities(points)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExtrapolationWarning)
            means = self.network.predict(frame(points), [self.child], "coerce", show_progress=False)
        # A row that the fold finds impossible gets a plain guess, which the weights correct like any other.
        return means.iloc[:, -1].fillna(means.iloc[:, -1].mean()).to_numpy(float)


class Fold(NamedTuple):
    """The models that were fitted without the `held` rows.

    Each of the `ratios` is a variable given the covariates and the same without them.
    """

    held: np.ndarray
    outcome: Conditional
    ratios: list[tuple[Conditional, Conditional]]


def _fitted(network: HybridBayesianNetwork, rows: Rows, axes: Mapping, method: str) -> HybridBayesianNetwork:
    """Learn the CPDs that `network` lacks."""
    states = {name: list(range(axes[name].size)) for name in network if isinstance(axes[name], States)}
    numbers, fixed = [name for name in network if name not in states], [cpd.variable for cpd in network.cpds]
    estimator = HybridEstimator(method, continuous=numbers, state_names=states, fixed=fixed)
    return network.fit(frame({name: rows[name] for name in network}), estimator)


def _roots(rows: Rows, roles: Roles, method: str) -> HybridBayesianNetwork:
    """Return the treatment and the covariates, each fitted on its own, for all the models to share.

    A covariate's density is slow to learn and plays no part, so a Gaussian stands in unless it has atoms to pass on.
    """
    roots, axes = HybridBayesianNetwork(), roles.axes
    numbers = {v: axis for v in roles.covariates if isinstance(axis := axes[v], Reals)}
    roots.add_nodes_from(v for v, axis in numbers.items() if not axis.recording.atoms)
    if len(roots):
        _fitted(roots, rows, axes, "gaussian")
    roots.add_nodes_from([*roles.covariates, roles.treatment])
    return _fitted(roots, rows, axes, method)


def cross_fit(rows: Rows, roles: Roles, method: str, rng: np.random.Generator) -> list[Fold]:
    """Deal the rows into folds that are alike in their treatments and gaps, and fit the models without each."""
    treatment, outcome, covariates, axes, randomised = roles
    seen = np.isfinite(rows[outcome])
    rows, axes = {**rows, _SEEN: 1.0 * seen}, {**axes, _SEEN: States([0, 1])}
    roots = _roots(rows, roles, method)

    def conditional(child: Hashable, parents: list[Hashable], kept: np.ndarray | slice) -> Conditional:
        network = HybridBayesianNetwork([(parent, child) for parent in parents])
        network.add_cpds(*map(roots.get_cpds, parents))
        training = {name: rows[name][kept] for name in network}
        return Conditional(_fitted(network, training, axes, method), child)

    marginals = {} if randomised else {treatment: Conditional(roots, treatment)}
    if covariates and not seen.all():
        marginals[_SEEN] = conditional(_SEEN, [treatment], slice(None))
    strata = rows[outcome] if isinstance(axes[outcome], States) else seen, rows[treatment], seen
    numbers, folds = np.argsort(np.lexsort([rng.random(len(seen)), *strata])) % _FOLDS, []
    for held in numbers == np.arange(_FOLDS)[:, None]:
        ratios = [(conditional(v, [p for p in roots if p != v], ~held), marginals[v]) for v in marginals]
        folds.append(Fold(held, conditional(outcome, list(roots), seen & ~held), ratios))
    return folds


def _at_doses(rows: Rows, treatment: Hashable, doses: np.ndarray, held: np.ndarray) -> Rows:
    """Return the `held` rows once for each of their (row, dose) `doses`, with the outcome seen."""
    repeated = {name: cells[held].repeat(doses.shape[1]) for name, cells in rows.items()}
    return {**repeated, treatment: doses[held].ravel(), _SEEN: np.ones(doses[held].size)}


def outcome_means(
    folds: Sequence[Fold], rows: Rows, treatment: Hashable, doses: np.ndarray, scores: np.ndarray | None
) -> np.ndarray:
    """Return the mean outcome of each row at each of some `doses`."""
    means = np.empty((doses := np.tile(doses, (len(rows[treatment]), 1))).shape)
    for held, outcome, _ in folds:
        means[held] = outcome.mean(_at_doses(rows, treatment, doses, held), scores).reshape(
            -1, doses.shape[1]
        )
    return means


def relative_propensities(
    folds: Sequence[Fold], rows: Rows, treatment: Hashable, doses: np.ndarray
) -> np.ndarray:
    """Return p(dose, seen | covariates) / p(dose, seen) at `doses` that broadcast to (row, dose)."""
    found = np.ones((doses := doses + np.zeros((len(rows[treatment]), 1))).shape)
    for held, _, ratios in folds:
        points = _at_doses(rows, treatment, doses, held)
        for full, marginal in ratios:
            overall = np.maximum(marginal.density(points), np.finfo(float).tiny ** 0.5)
            found[held] *= (full.density(points) / overall).reshape(-1, doses.shape[1])
    return found
