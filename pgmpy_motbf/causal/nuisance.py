"""The cross-fitted models of the treatment, of the outcome and of its being seen.

Rows are arrays by variable here, of numbers or the positions of states.
"""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..bases import States
from ..data import frame
from ..estimators import HybridEstimator
from ..inference.evidence import ExtrapolationWarning
from ..model import HybridBayesianNetwork

Rows = Mapping[Hashable, np.ndarray]

FOLDS = 5
_SEEN = ("outcome", "is seen")


class Roles(NamedTuple):
    """The variables of an effect. `sizes` has the number of states of each that is discrete."""

    treatment: Hashable
    outcome: Hashable
    covariates: list[Hashable]
    sizes: dict[Hashable, int]


@dataclass(frozen=True)
class Conditional:
    """One `child` given its parents, which are all the other nodes of a fitted `network`."""

    network: HybridBayesianNetwork
    child: Hashable

    @classmethod
    def fit(
        cls, rows: Rows, child: Hashable, parents: Sequence[Hashable], sizes: Mapping, method: str
    ) -> "Conditional":
        """Learn it from the rows in which the child is seen."""
        names, seen = [*parents, child], np.isfinite(rows[child])
        network = HybridBayesianNetwork()
        network.add_nodes_from(names)
        network.add_edges_from((parent, child) for parent in parents)
        estimator = HybridEstimator(
            method,
            continuous=[name for name in names if name not in sizes],
            state_names={name: list(range(sizes[name])) for name in names if name in sizes},
        )
        return cls(network.fit(frame({name: rows[name][seen] for name in names}), estimator), child)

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
        law, points = self.network.compiled().laws[self.child], self._points(rows)
        with np.errstate(divide="ignore"):
            return np.exp(law.log_density(points[self.child], points))

    def mean(self, rows: Rows, worth: np.ndarray | None) -> np.ndarray:
        """Return the mean of the child in each row; of a discrete one, whose states have this `worth`."""
        law = self.network.compiled().laws[self.child]
        points = self._points({name: rows[name] for name in law.parents})
        if isinstance(law.axis, States):
            return worth @ law.probabilities(points)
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


def cross_fit(rows: Rows, roles: Roles, method: str, rng: np.random.Generator) -> list[Fold]:
    """Deal the rows into folds that are alike in their treatments and gaps, and fit the models without each."""
    treatment, outcome, covariates, sizes = roles
    seen = np.isfinite(rows[outcome])
    rows, sizes = {**rows, _SEEN: 1.0 * seen}, {**sizes, _SEEN: 2}
    keys = [rng.random(len(seen)), rows[outcome] if outcome in sizes else seen, rows[treatment], seen]
    numbers = np.argsort(np.lexsort(keys)) % FOLDS
    # Without covariates there is nothing to weigh by.
    selections: list[tuple] = [(treatment, []), (_SEEN, [treatment])][: (2 - seen.all()) * bool(covariates)]
    plain = [Conditional.fit(rows, child, parents, sizes, method) for child, parents in selections]
    folds = []
    for number in range(FOLDS):
        others = {name: cells[numbers != number] for name, cells in rows.items()}
        regression = Conditional.fit(others, outcome, [treatment, *covariates], sizes, method)
        full = [
            Conditional.fit(others, v, [*parents, *covariates], sizes, method) for v, parents in selections
        ]
        folds.append(Fold(numbers == number, regression, list(zip(full, plain))))
    return folds


def _at_doses(rows: Rows, treatment: Hashable, doses: np.ndarray, held: np.ndarray) -> Rows:
    """Return the `held` rows once for each of their (row, dose) `doses`, with the outcome seen."""
    repeated = {name: cells[held].repeat(doses.shape[1]) for name, cells in rows.items()}
    return {**repeated, treatment: doses[held].ravel(), _SEEN: np.ones(doses[held].size)}


def outcome_means(
    folds: Sequence[Fold], rows: Rows, treatment: Hashable, doses: np.ndarray, worth: np.ndarray | None
) -> np.ndarray:
    """Return the mean outcome of each row at each of its (row, dose) `doses`."""
    means = np.empty(doses.shape)
    for held, outcome, _ in folds:
        means[held] = outcome.mean(_at_doses(rows, treatment, doses, held), worth).reshape(-1, doses.shape[1])
    return means


def relative_propensities(
    folds: Sequence[Fold], rows: Rows, treatment: Hashable, doses: np.ndarray
) -> np.ndarray:
    """Return the chance of each row to get each of its (row, dose) `doses` and be seen, over that of any row."""
    found = np.ones(doses.shape)
    for held, _, ratios in folds:
        points = _at_doses(rows, treatment, doses, held)
        for full, plain in ratios:
            overall = np.maximum(plain.density(points), np.finfo(float).tiny ** 0.5)
            found[held] *= (full.density(points) / overall).reshape(-1, doses.shape[1])
    return found
