"""The effect of a treatment on an outcome, with its interval."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.causal_discovery import ExpertKnowledge
from scipy.special import ndtri

from ..analysis import Estimate, pool_estimates
from ..analysis.pooling import check_confidence
from ..bases import Reals, States
from ..data import Column, as_frame, encode, frame, read_table
from ..data.labels import find_columns, listed
from ..estimators.reading import nodes_of
from ..learners.methods import check_options
from ..structure import learn_network
from .identification import adjustment
from .nuisance import Fold, Roles, Rows, cross_fit, outcome_means, relative_propensities
from .response import mean_responses

# A normal interval needs some rows at each value, and so does each fold.
_FEWEST_ROWS = 10
# A dose with no more values than this is taken as states: no curve runs between them.
_FEW_DOSES = 8
# The quantiles of the dose at which the outcome model is evaluated, and those of the default curve.
_GRID, _CURVE = np.array([0, 0.02, *np.arange(0.1, 1, 0.1), 0.98, 1]), (0.05, 0.95, 19)
# Overlap is poor if this fraction of the rows are under this ratio as likely to get a value as rows are overall.
_POOR_FRACTION, _POOR_RATIO = 0.05, 0.05
# The imputations, and the greatest fraction of missing information that so few can tell from 1.
_IMPUTATIONS, _MOST_MISSING = 20, 0.8


class OverlapWarning(UserWarning):
    """Some kinds of row hardly ever get a value of the treatment, so its effect on them is an extrapolation."""


@dataclass(frozen=True, eq=False, repr=False)
class CausalEffect(Estimate):
    """What `causal_effect` returns.

    Attributes
    ----------
    estimate, standard_error : float or Series
        For two values, the mean outcome under the second less that under the first. Otherwise that under each.
    interval : (lower, upper)
    table : DataFrame
        The same, as columns.
    response : DataFrame
        The table of the mean outcome under each value, also if there are two.
    treatment : Hashable
    quantity : str
        What is estimated under each value: the outcome's mean, or the probability of its second state.
    adjustment_set : list
    """

    response: pd.DataFrame
    treatment: Hashable
    quantity: str
    adjustment_set: list[Hashable]
    _is_dose: bool

    def __repr__(self) -> str:
        adjusted = f"adjusted for {listed(self.adjustment_set, 12) or 'nothing'}"
        if np.ndim(self.estimate):
            return f"The {self.quantity} when {self.treatment!r} is set, {adjusted}:\n{super().__repr__()}"
        change = "{!r} to {!r}".format(*self.response.index.tolist())
        return f"Effect of {self.treatment!r}, from {change}, on the {self.quantity}, {adjusted}:\n{super().__repr__()}"

    def plot(self, ax: Any = None) -> Any:
        """Draw the `response` as a curve with its band, or as points with their intervals; return the ``Axes``."""
        from ..plotting import plot_response

        return plot_response(self.response, self.quantity, self.confidence, self._is_dose, ax)


def _typed(
    model: Any, data: pd.DataFrame, names: list, discrete: Any, continuous: Any
) -> dict[Hashable, Any]:
    """Return the axis of each variable: as it is declared, else as the model has it, else as a fit would."""
    states, numbers = nodes_of(model, discrete, "discrete"), nodes_of(model, continuous, "continuous")
    fitted = getattr(model, "states", {})
    known = {name: fitted[name] for name in names if name in fitted and name not in numbers}
    numbers += [node for node in getattr(model, "domains", ()) if node not in states]
    states, numbers = ([node for node in nodes if node in names] for nodes in (states, numbers))
    columns = read_table(data, names, discrete=states, continuous=numbers, state_names=known).columns
    return {name: column.states or Reals(recording=column.recording) for name, column in columns.items()}


def _state_scores(outcome: Column) -> tuple[np.ndarray | None, str]:
    """Return the number that each state of the outcome counts as, and the name of their mean."""
    if outcome.states is None:
        return None, f"mean of {outcome.name!r}"
    names = outcome.states.names
    if all(isinstance(name, Real) and not isinstance(name, bool) for name in names):
        return np.array(names, dtype=float), f"mean of {outcome.name!r}"
    if len(names) != 2:
        raise ValueError(
            f"The outcome {outcome.name!r} has the states {outcome.states}, which have no mean. Make it two states, "
            "as with data[outcome] == state, or numbers."
        )
    return np.array([0.0, 1.0]), f"probability that {outcome.name!r} is {names[1]!r}"


def _values(treatment: Column, seen: np.ndarray, values: Any) -> tuple[list, np.ndarray]:
    """Return the values of the treatment as they are named and as numbers, if the rows `seen` bear on each."""
    name, states, known = treatment.name, treatment.states, np.isfinite(treatment.values)
    doses = treatment.values[seen & known]
    if len(np.unique(doses)) < 2 or len(doses) < 2 * _FEWEST_ROWS:
        raise ValueError(
            f"An effect needs {2 * _FEWEST_ROWS} rows with a treatment and an outcome, and two values of {name!r} "
            f"among them. The table has {len(doses)} and {len(np.unique(doses))}."
        )
    if values is None and states:
        values = [states.names[int(code)] for code in np.unique(treatment.values[known])]
    elif values is None:
        values = np.unique(np.quantile(doses, np.linspace(*_CURVE), method="nearest"))
    labels = list(values) if isinstance(values, Iterable) and not isinstance(values, str | set) else []
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if states:
        numbers = np.array([states.code(label, name) for label in labels], dtype=float)
        if rare := [label for label, code in zip(labels, numbers) if (doses == code).sum() < _FEWEST_ROWS]:
            raise ValueError(
                f"Under {_FEWEST_ROWS} rows with an outcome have {name!r} = {listed(rare)}. Merge rare states, leave "
                "them out of `values`, or name a dose in `continuous=`."
            )
    elif far := [v for v in labels if not (isinstance(v, Real) and doses.min() <= v <= doses.max())]:
        raise ValueError(
            f"`values` has {listed(far)}, but the table tells only of {name!r} from {doses.min():g} to "
            f"{doses.max():g}. Choose numbers in that range."
        )
    else:
        numbers = np.array(labels, dtype=float)
    if not labels or len(np.unique(numbers)) < len(labels):
        raise ValueError(f"`values` must be a list of distinct values of {name!r}; got {values!r}.")
    return labels, numbers


def _completed(data: pd.DataFrame, roles: Roles, method: str, rng: np.random.Generator) -> list[Rows]:
    """Return the rows, or imputations of them if any cell is unknown but for empty outcomes, which stay so."""
    treatment, outcome, covariates, axes, _ = roles
    columns = encode(data, axes)
    unseen, imputed = columns[outcome].empty, [columns]
    has_gaps = any(np.isnan(columns[v].values).any() for v in (treatment, *covariates))
    if has_gaps or columns[outcome].censored.any():
        # An imputation that left out an edge of the analysis would pull the effect toward zero.
        required = [(treatment, outcome), *((v, child) for v in covariates for child in (treatment, outcome))]
        states = {name: list(axis.names) for name, axis in axes.items() if isinstance(axis, States)}
        model = learn_network(
            data,
            expert_knowledge=ExpertKnowledge(required_edges=required),
            show_progress=False,
            method=method,
            state_names=states,
            continuous=[name for name in axes if name not in states],
        )
        impute = partial(model.predict, data, show_progress=False, stochastic=True, seed=rng)
        imputed = [encode(impute(), axes) for _ in range(_IMPUTATIONS)]
    tables = [{name: column.values for name, column in table.items()} for table in imputed]
    return [{**rows, outcome: np.where(unseen, np.nan, rows[outcome])} for rows in tables]


def _warn_of_overlap(propensities: np.ndarray, labels: list, roles: Roles) -> None:
    fractions = (propensities < _POOR_RATIO).mean(axis=0)
    if poor := [label for label, fraction in zip(labels, fractions) if fraction > _POOR_FRACTION]:
        warnings.warn(
            f"Overlap is poor at {roles.treatment!r} = {listed(poor)}: given {listed(roles.covariates)}, up to "
            f"{fractions.max():.0%} of the rows are under {_POOR_RATIO:g} times as likely to be seen there as rows are "
            "overall. The estimate extrapolates to them, and its interval may be too narrow. Keep the kinds of row "
            "that could get each value, or choose other `values`.",
            OverlapWarning,
            stacklevel=3,
        )


def _doubly_robust(
    folds: list[Fold],
    rows: Rows,
    roles: Roles,
    grid: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean outcome of one table under each of some `values`, and each row's influence on it."""
    doses, outcomes, axis = rows[roles.treatment], rows[roles.outcome], roles.axes[roles.treatment]
    means = outcome_means(folds, rows, roles.treatment, grid, scores)
    propensities = relative_propensities(folds, rows, roles.treatment, doses[:, None])[:, 0]
    # A cap that grows as the root of the rows bounds the variance, and keeps consistency (Ionides 2008).
    weights = 1 / propensities.clip(len(doses) ** -0.5, len(doses))
    outcomes = outcomes if scores is None else np.interp(outcomes, np.arange(len(scores)), scores)
    atoms = None if isinstance(axis, States) else axis.recording.atoms
    return mean_responses(doses, outcomes, weights, grid, means, values, atoms)


def _combined(estimates: np.ndarray, influences: np.ndarray, confidence: float) -> Estimate:
    """Return one result from the (imputation, ...) `estimates` and their (imputation, ..., row) `influences`."""
    errors = np.linalg.norm(influences, axis=-1)
    if len(estimates) > 1:
        # Draws from one fit leave out the uncertainty of that fit. Their variance is to be divided by the fraction of
        # information that is not missing (von Hippel and Bartlett 2021), which spares a refit for each.
        within, mean = np.maximum((errors**2).mean(axis=0), np.finfo(float).tiny), estimates.mean(axis=0)
        missing = np.minimum(estimates.var(axis=0, ddof=1), _MOST_MISSING * within) / within
        return pool_estimates(mean + (estimates - mean) / np.sqrt(1 - missing), errors, confidence)
    estimate, half = estimates[0], ndtri((1 + confidence) / 2) * errors[0]
    return Estimate(estimate, errors[0], (estimate - half, estimate + half), confidence)


def causal_effect(
    model: nx.DiGraph,
    data: pd.DataFrame,
    treatment: Hashable,
    outcome: Hashable,
    values: Iterable[Any] | None = None,
    confidence: float = 0.95,
    *,
    adjustment_set: Iterable[Hashable] | None = None,
    method: str = "auto",
    discrete: Iterable[Hashable] | None = None,
    continuous: Iterable[Hashable] | None = None,
    seed: Any = 0,
) -> CausalEffect:
    """Estimate the average total effect of setting `treatment` on `outcome`, adjusting as the graph says.

    The estimate is doubly robust and cross-fitted. It assumes that the graph omits no common cause, that the rows
    are independent, and that empty cells are missing at random. Poor overlap gives an `OverlapWarning`.

    Parameters
    ----------
    model : HybridBayesianNetwork or DAG
        Fitted or not: only its graph and its nodes' types are used. A node with no column counts as latent.
    data : DataFrame
    treatment : Hashable
    outcome : Hashable
        A number, or two states, of which the probability of the second is meant.
    values : list, optional
        Two values of the treatment give the effect of going from the first to the second. Any other number gives
        the mean outcome under each. By default they are its states, or quantiles of a dose from 5% to 95%.
    confidence : float
    adjustment_set : list, optional
        What to adjust for, which the graph must allow. By default, the valid set that gives the least variance.
    method, discrete, continuous
        As in `HybridEstimator`, for the models of the treatment and the outcome.
    seed : int or Generator
        For the folds and any imputations.

    Returns
    -------
    CausalEffect
        With ``estimate``, ``standard_error``, ``interval``, ``table``, ``adjustment_set`` and ``plot()``.

    Examples
    --------
    >>> from pgmpy_motbf import HybridBayesianNetwork
    >>> age, luck, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> data = pd.DataFrame({"age": age, "drug": age + 2 * luck > 0})
    >>> data["pain"] = np.exp(age) - 2 * data["drug"] + noise
    >>> model = HybridBayesianNetwork([("age", "drug"), ("age", "pain"), ("drug", "pain")])
    >>> effect = causal_effect(model, data, "drug", "pain")
    >>> round(effect.estimate), effect.adjustment_set
    (-2, ['age'])
    """
    if not isinstance(model, nx.DiGraph) or not nx.is_directed_acyclic_graph(model):
        raise TypeError(
            f"`model` must be a HybridBayesianNetwork or another DAG; got {type(model).__name__}."
        )
    check_confidence(confidence)
    check_options(method, "polynomial", {})
    data, rng, latents = as_frame(data), np.random.default_rng(seed), getattr(model, "latents", ())
    observed = find_columns(data, [node for node in model if node not in latents], required=False)
    for role, node in {"treatment": treatment, "outcome": outcome}.items():
        if nodes_of(model, [node], role)[0] not in observed:
            raise ValueError(f"The {role}, {node!r}, is latent or has no column in the table.")
    if treatment == outcome:
        raise ValueError(f"The treatment and the outcome are both {treatment!r}. Name two nodes.")
    chosen = None if adjustment_set is None else nodes_of(model, adjustment_set, "adjustment_set")
    covariates = adjustment(model, treatment, outcome, observed, chosen)

    data = frame({name: observed[name].array for name in (*covariates, treatment, outcome)})
    axes = _typed(model, data, list(data.columns), discrete, continuous)
    columns = encode(data, axes)
    doses = np.unique(columns[treatment].values[np.isfinite(columns[treatment].values)])
    if not columns[treatment].states and len(doses) <= _FEW_DOSES and not columns[treatment].censored.any():
        axes[treatment] = States(doses.tolist())
        columns = encode(data, axes)
    scores, quantity = _state_scores(columns[outcome])
    labels, numbers = _values(columns[treatment], ~columns[outcome].empty, values)
    is_dose = columns[treatment].states is None
    # A set that the user chose may distrust the graph.
    randomised = not covariates or (chosen is None and not model.in_degree(treatment))
    roles = Roles(treatment, outcome, covariates, axes, randomised)

    tables = _completed(data, roles, method, rng)
    # The estimate is insensitive to small changes in these models, so one fit serves all imputations.
    folds = cross_fit(tables[0], roles, method, rng)
    _warn_of_overlap(relative_propensities(folds, tables[0], treatment, numbers), labels, roles)
    grid = (
        np.union1d(numbers, np.quantile(doses, _GRID)) if is_dose else np.arange(1.0 * axes[treatment].size)
    )
    results = [_doubly_robust(folds, rows, roles, grid, numbers, scores) for rows in tables]
    estimates, influences = map(np.array, zip(*results))

    index = pd.Index(labels, name=treatment, tupleize_cols=False)
    response = _combined(estimates, influences, confidence).table.set_axis(index)
    if len(labels) == 2:
        contrast = _combined(np.diff(estimates)[:, 0], np.diff(influences, axis=1)[:, 0], confidence)
        estimate, error, lower, upper = contrast.table.iloc[0].tolist()
    else:
        estimate, error, lower, upper = (response[name] for name in response)
    return CausalEffect(
        estimate, error, (lower, upper), confidence, response, treatment, quantity, covariates, is_dose
    )
