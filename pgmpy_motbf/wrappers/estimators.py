"""A classifier and a regressor that fit a hybrid network over the features and the target."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from ..data import as_pandas, encode, frame
from ..data.labels import listed, unmasked
from ..estimators.hybrid import HybridEstimator
from ..inference.evidence import ExtrapolationWarning, warn_if_far
from ..model import HybridBayesianNetwork
from ..structure import HybridBIC
from ..structure.search import find_edges, score_for
from ..structure.trees import augmenting_edges

# The share of rows with a gap past which "auto" models the features too.
_FEW_GAPS = 0.5
_STRUCTURES = ("auto", "naive", "tan", "discriminative", "learned")
_UNKNOWN = ["auto", "warn", "ignore", "error"]


class _NetworkEstimator(BaseEstimator):
    def __init__(
        self,
        structure: Any = "auto",
        *,
        method: str = "auto",
        discrete: Iterable[Hashable] = (),
        continuous: Iterable[Hashable] = (),
        target: Hashable = None,
        handle_unknown: str = "auto",
        n_jobs: int | None = None,
        weighting: str | None = None,
    ) -> None:
        self.structure, self.method, self.target = structure, method, target
        self.discrete, self.continuous, self.handle_unknown = discrete, continuous, handle_unknown
        self.n_jobs, self.weighting = n_jobs, weighting

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _features(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` with the fitted labels: those of a DataFrame, or else the positions of the columns."""
        if isinstance(X := as_pandas(X), pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if 0 in X.shape or X.columns.has_duplicates:
                raise ValueError(
                    f"X needs rows, and columns with distinct names; got {listed(X.columns, 12)}."
                )
        else:
            # NumPy would turn a list that mixes numbers and text into text.
            cells = np.array(X, dtype=object) if isinstance(X, list) else X
            X = pd.DataFrame(validate_data(self, cells, reset=reset, dtype=None, ensure_all_finite=False))
        if reset:
            self._labels = list(X.columns)
        return frame({label: X.iloc[:, at].array for at, label in enumerate(self._labels)})

    def _name_target(self, y: Any) -> Hashable:
        if self.target is not None:
            if self.target in self._labels:
                raise ValueError(f"The target, {self.target!r}, is also a column of X. Drop that column.")
            return self.target
        y = as_pandas(y)
        name = y.name if isinstance(y, pd.Series) and y.name not in (None, "") else "target"
        while name in self._labels:
            name = f"{name}_"
        return name

    def _declared(self, kind: str) -> list[Hashable]:
        """Return the features that the setting `kind` names."""
        given = unmasked(getattr(self, kind), self._labels, kind, self._labels)
        names = [given] if isinstance(given, str) else list(given)
        if unknown := set(names) - set(self._labels):
            raise ValueError(
                f"{listed(unknown)} is declared but is no column of X: {listed(self._labels, 12)}."
            )
        return names

    def _fit(self, X: Any, y: Any, values: np.ndarray, sample_weight: Any, classes: int = 0) -> None:
        """Fit the network to `values`, which are `y` as numbers or as the positions of `classes` classes."""
        if self.handle_unknown not in _UNKNOWN:
            raise ValueError(f"`handle_unknown` must be one of {_UNKNOWN}; got {self.handle_unknown!r}.")
        data = self._features(X, reset=True)
        check_consistent_length(data, values)
        declared = {kind: self._declared(kind) for kind in ("discrete", "continuous")}
        numeric = {label for label, cells in data.items() if cells.infer_objects().dtype.kind in "iuf"}
        self._guessed, target = numeric.difference(declared["discrete"]), self._name_target(y)
        declared["discrete" if classes else "continuous"].append(target)
        # A column with no value, as in a small fold, has nothing to tell.
        features = {label: cells.array for label, cells in data.items() if cells.notna().any()}
        data = frame({**features, target: values})

        def estimator(nodes: Any) -> HybridEstimator:
            return HybridEstimator(
                method=self.method,
                discrete=[name for name in declared["discrete"] if name in nodes],
                continuous=[name for name in declared["continuous"] if name in nodes],
                state_names={target: list(range(classes))} if classes else None,
                n_jobs=self.n_jobs or 1,
                weighting=self.weighting,
                show_progress=False,
            )

        structure, gappy = self.structure, data.isna().any(axis=1).mean()
        if structure == "auto":
            # Only a graph that joins the features lets those that are there speak for those that are not.
            structure = "tan" if classes and gappy > _FEW_GAPS else "discriminative"
        network = _graph(
            structure, list(features), target, partial(score_for, estimator(data), data, sample_weight)
        )
        self.network_ = network.fit(data, estimator(network), sample_weight)
        self.target_, self.structure_ = target, structure

    def _evidence(self, X: Any) -> pd.DataFrame:
        """Return the features of `X` as the network can take them."""
        check_is_fitted(self, "network_")
        data = self._features(X, reset=False)
        axes, domains, columns = self.network_._network().axes, self.network_.domains, dict(data.items())
        encoded = encode(data, axes, errors="coerce")
        warn_if_far(self.network_._network(), {v: c.values for v, c in encoded.items()}, stacklevel=4)
        for name, column in encoded.items():
            unread = np.isinf(column.values)
            if name not in domains:
                columns[name] = self._known_states(name, columns[name], unread)
            elif column.intervals is None and not unread.any():
                # Past its domain a value has no density, yet an outlier should still get a prediction.
                columns[name] = np.clip(column.values, *domains[name])
        return frame(columns)

    def _known_states(self, name: Hashable, cells: pd.Series, unseen: np.ndarray) -> pd.Series:
        if not unseen.any() or self.handle_unknown == "ignore":
            return cells.mask(unseen) if unseen.any() else cells
        found = (
            f"Feature {name!r} holds {listed(cells[unseen].unique().tolist(), 3)}, which the fit never saw"
        )
        # That whole numbers are states is only a guess, which a fold with a rare value should not pay for.
        if self.handle_unknown == "error" or (self.handle_unknown == "auto" and name not in self._guessed):
            raise ValueError(
                f"{found} (rows {listed(np.flatnonzero(unseen).tolist())}). Its states are "
                f"{self.network_._network().axes[name]}. Correct the cells, or pass handle_unknown='ignore'."
            )
        remedy = "If the feature is a number, name it in `continuous=`."
        warnings.warn(f"{found}; these cells count as empty. {remedy}", UserWarning, stacklevel=4)
        return cells.mask(unseen)

    def _answer(self, method: str, evidence: pd.DataFrame, **options: Any) -> np.ndarray:
        """Return the (row, column) numbers that a prediction method of the network gives for the target."""
        # A learned graph may use none of the features.
        used = [name for name in evidence.columns if name in self.network_]
        with warnings.catch_warnings():
            # `_evidence` has warned once, of the values before they were clipped.
            warnings.simplefilter("ignore", ExtrapolationWarning)
            predict, n_jobs = getattr(self.network_, method), self.n_jobs or 1
            answer = predict(
                evidence[used], variables=[self.target_], n_jobs=n_jobs, show_progress=False, **options
            )
        return (answer.iloc[:, -1:] if method == "predict" else answer).to_numpy(dtype=float, copy=True)


class MoTBFClassifier(ClassifierMixin, _NetworkEstimator):
    """A Bayesian network classifier for discrete and continuous features, with any empty cells.

    Parameters
    ----------
    structure : {"auto", "naive", "tan", "discriminative", "learned"}, list of edges, or DAG
        In "naive" the target is the parent of each feature, and "tan" adds a forest among the features. In
        "discriminative" it is the child of all features; in "learned", a node like any other in
        `learn_network`'s search. "auto" is "discriminative", or "tan" for classes if most rows have a gap.
    method : str
        How CPDs are learned, as in `HybridEstimator`.
    discrete, continuous : list
        Features whose type is not to be inferred, by name, by position in an array, or as a boolean mask.
    target : Hashable, optional
        The target's node. By default it is the name of ``y``, or "target".
    handle_unknown : {"auto", "warn", "ignore", "error"}
        A state that the fit never saw counts as an empty cell, with or without a warning, or is refused. "auto"
        refuses it, but only warns for a column of numbers that was not declared discrete.
    n_jobs : int, optional
        Workers, as in joblib.
    weighting : {"counts", "survey"}, optional
        What `sample_weight` is, as in `HybridEstimator`.

    Attributes
    ----------
    classes_ : ndarray, (class,)
    network_ : HybridBayesianNetwork
        Over the target, whose states are positions in `classes_`, and the features connected to it.
    target_ : Hashable
    structure_ : str or edges
        `structure`, with "auto" resolved.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> MoTBFClassifier("naive").fit(X, y).predict([[5.0, 3.4, np.nan, 0.2]]).tolist()
    [0]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MoTBFClassifier":
        """Fit to (row, feature) `X` and (row,) classes `y`; `sample_weight` is how often each row counts."""
        labels = _checked_target(y, dtype=None)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        self._fit(X, y, codes, sample_weight, len(classes))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the (row, class) probabilities, with empty cells integrated out."""
        return self._answer("predict_probability", self._evidence(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logs of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class MoTBFRegressor(RegressorMixin, _NetworkEstimator):
    """A Bayesian network regressor, which gives the whole distribution of the target.

    The parameters, `network_`, `target_` and `structure_` are as in `MoTBFClassifier`.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> model = MoTBFRegressor().fit(x[:, None], x**2 + noise / 2)
    >>> model.predict([[1.0]]).round().tolist(), model.predict_interval([[1.0]]).shape
    ([1.0], (1, 2))
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MoTBFRegressor":
        """Fit to (row, feature) `X` and (row,) numbers `y`, of which a censored one is a ``pandas.Interval``.

        `sample_weight` is how often each row counts.
        """
        cells = np.asarray(y)
        censored = cells.dtype == object and any(isinstance(cell, pd.Interval) for cell in cells.flat)
        if censored and pd.isna(cells).any():
            raise ValueError("y has empty cells. Give each row a number or a pandas.Interval.")
        values = column_or_1d(cells, warn=True) if censored else _checked_target(y, (np.float64, np.float32))
        self._fit(X, y, values, sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the posterior mean of the target in each row, with empty cells integrated out."""
        return self._answer("predict", self._evidence(X))[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return the (row, 2) ends of the central intervals that hold the target with probability `coverage`."""
        return self._answer("predict_interval", self._evidence(X), coverage=coverage)


def _graph(
    structure: Any, features: Sequence[Hashable], target: Hashable, score: Callable[[], HybridBIC]
) -> HybridBayesianNetwork:
    """Return the network, not yet fitted, of `target` and the features that are connected to it.

    `structure` is one of `_STRUCTURES` but "auto", edges or a graph. `score` is called only if there is a search.
    """
    if not isinstance(structure, str):
        edges = _given_edges(structure, features, target)
    elif structure == "discriminative":
        edges = [(feature, target) for feature in features]
    elif structure == "learned":
        edges = find_edges(score())
    elif structure in ("naive", "tan"):
        edges = [(target, feature) for feature in features]
        edges += augmenting_edges(score(), target) if structure == "tan" else []
    else:
        raise ValueError(f"`structure` must be one of {_STRUCTURES}, or a list of edges; got {structure!r}.")
    skeleton = nx.Graph(edges)
    skeleton.add_node(target)
    connected, network = nx.node_connected_component(skeleton, target), HybridBayesianNetwork()
    network.add_nodes_from([node for node in (*features, target) if node in connected])
    network.add_edges_from([edge for edge in edges if edge[0] in connected])
    return network


def _given_edges(structure: Any, features: Sequence[Hashable], target: Hashable) -> list[tuple[Any, Any]]:
    try:
        edges = [(parent, child) for parent, child in getattr(structure, "edges", structure)]
    except (TypeError, ValueError):
        raise ValueError(
            f"`structure` must be one of {_STRUCTURES}, or a list of edges; got {structure!r}."
        ) from None
    nodes = {node for edge in edges for node in edge}
    if unknown := nodes - {*features, target}:
        raise ValueError(
            f"`structure` names {listed(unknown)}, which is neither the target, {target!r}, nor a feature: "
            f"{listed(features, 12)}. Correct the edges, or name the target with `target=`."
        )
    if target not in nodes:
        raise ValueError(f"No edge of `structure` touches the target, {target!r}. Add one, or set `target=`.")
    return edges


def _checked_target(y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
