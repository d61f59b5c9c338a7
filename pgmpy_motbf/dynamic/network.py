"""The hybrid network in time."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ..bases import States
from ..data import as_frame, decode, dtype_name, frame, in_dtype
from ..estimators.record import DTYPE
from ..inference.evidence import warn_if_far
from .answers import ahead, belief_frame, check_coverage, factor_at, marginals
from .drawing import fill, with_formulas
from .graph import TwoSlices
from .learning import learn
from .online import OnlineFilter, blank_series, names_of
from .passes import forward
from .path import best_path
from .series import Series, categories, check_steps, labelled, later_index, read_series
from .slices import Slices


class DynamicHybridNetwork(TwoSlices):
    """A network of discrete and continuous names that repeats at each step of time.

    As in pgmpy's ``DynamicBayesianNetwork``, its nodes are ``(name, 0)`` and ``(name, 1)``. The CPDs of slice 0
    are those of the first step, and the CPDs of slice 1 those of each later step given the one before.

    Its methods share these parameters.

    data : DataFrame
        A column for each name that is not latent, and a row for each step, in order. Cells may be empty.
    groups : label or array_like, optional
        For several series: a column or a level of the index that tells them apart, or a label for each row.
    variables : list, optional
        The names to report.
    coverage : float, optional
        Also give each number's central interval of this probability, as ``{name}_lower`` and ``{name}_upper``.

    Parameters
    ----------
    ebunch : list of pairs of nodes, optional
        An edge within one slice is put in both.
    latents : list, optional
        The names that are hidden.
    tolerance, max_memory : float
        As in `HybridBayesianNetwork`.

    Examples
    --------
    >>> from pgmpy.factors.continuous import LinearGaussianCPD
    >>> model = DynamicHybridNetwork([(("x", 0), ("x", 1)), (("x", 0), ("y", 0))], latents=["x"])
    >>> model.add_cpds(
    ...     LinearGaussianCPD(("x", 0), [0], 1),
    ...     LinearGaussianCPD(("x", 1), [0, 1], 1, [("x", 0)]),
    ...     LinearGaussianCPD(("y", 0), [0, 1], 1, [("x", 0)]),
    ... )
    >>> model.filter(pd.DataFrame({"y": [2.0, None, 4.0]})).round(3)
       x_mean  x_std  y_mean  y_std
    0   1.000  0.707     2.0  0.000
    1   1.000  1.225     1.0  1.581
    2   3.143  0.845     4.0  0.000
    """

    def fit(self, data: pd.DataFrame, estimator: Any = None, groups: Any = None) -> "DynamicHybridNetwork":
        """Learn the CPDs from one series or several, and return the model. If that fails, the model is as it was.

        The `estimator` is a `HybridEstimator` or a `HybridEM`, whose settings take names.
        """
        data = as_frame(data)
        self._adopt(*learn(self._static, data, estimator, groups))
        for name, dtype in zip(data.columns.tolist(), data.dtypes):
            if (name, 1) in self.nodes and name not in self.latents:
                self.nodes[name, 1][DTYPE] = dtype_name(dtype)
        return self

    def _read(self, data: pd.DataFrame, groups: Any = None) -> tuple[Slices, Series]:
        slices = self._slices()
        series = with_formulas(slices, read_series(slices, as_frame(data), groups))
        warn_if_far(
            slices.network, {(name, 1): values for name, values in series.values.items()}, stacklevel=4
        )
        return slices, series

    def score_samples(self, data: pd.DataFrame, groups: Any = None) -> np.ndarray:
        """Return the log density of each row given the rows before it; from an impossible row on, minus infinity."""
        slices, series = self._read(data, groups)
        return series.in_rows(forward(slices, series).increments)

    def log_likelihood(self, data: pd.DataFrame, groups: Any = None) -> float:
        """Return the log density of the whole of `data`, with its empty cells and the latents integrated out."""
        return float(self.score_samples(data, groups).sum())

    def _beliefs(
        self, data: pd.DataFrame, groups: Any, variables: Any, coverage: Any, smooth: bool
    ) -> pd.DataFrame:
        check_coverage(coverage)
        slices, series = self._read(data, groups)
        names = names_of(slices, variables, [*series.unknown, *slices.latents])
        found = marginals(forward(slices, series).require(series), names, smooth)
        return belief_frame(slices, series, found, names, coverage)

    def filter(
        self,
        data: pd.DataFrame,
        groups: Any = None,
        variables: Iterable[Hashable] | None = None,
        coverage: float | None = None,
    ) -> pd.DataFrame:
        """Return the beliefs at each step, given the rows up to and including it.

        Columns are ``{name}_{state}``, or ``{name}_mean`` and ``{name}_std``: by default for the latents and the
        names that have empty cells.
        """
        return self._beliefs(data, groups, variables, coverage, smooth=False)

    def smooth(
        self,
        data: pd.DataFrame,
        groups: Any = None,
        variables: Iterable[Hashable] | None = None,
        coverage: float | None = None,
    ) -> pd.DataFrame:
        """Like `filter`, given the whole series."""
        return self._beliefs(data, groups, variables, coverage, smooth=True)

    def _future(self, data: pd.DataFrame, steps: int, inputs: Any) -> tuple[Slices, Series, Any]:
        """Return the steps after a series, and the belief before them."""
        slices, data = self._slices(), as_frame(data)
        future = blank_series(slices, steps, inputs, later_index(data.index, steps))
        past = self._read(data)[1].since_known(slices.carried) if len(data) else None
        return (
            slices,
            with_formulas(slices, future.after(past)),
            past and forward(slices, past).require(past).last,
        )

    def forecast(
        self,
        data: pd.DataFrame,
        steps: int,
        inputs: pd.DataFrame | None = None,
        variables: Iterable[Hashable] | None = None,
        coverage: float | None = None,
    ) -> pd.DataFrame:
        """Return the beliefs about all names at the next `steps` of one series, in the columns of `filter`.

        `inputs` has a row for each of those steps, with whatever is known of them already.
        """
        check_coverage(coverage)
        names = names_of(self._slices(), variables, ())
        slices, future, before = self._future(data, check_steps(steps, "steps"), inputs)
        return belief_frame(slices, future, ahead(slices, future, before, names), names, coverage)

    def belief(
        self, data: pd.DataFrame, variable: Hashable, step: int = -1, inputs: pd.DataFrame | None = None
    ) -> Any:
        """Return the distribution of a name at one step of one series, given all of `data`, as a factor.

        `step` is a position: -1 is the last row, and from ``len(data)`` on it is a forecast, which may have `inputs`.
        """
        names, count = names_of(self._slices(), [variable], ()), len(as_frame(data))
        if not isinstance(step, Integral) or step < -count:
            raise ValueError(f"`step` is a position, from {-count} up; got {step!r}.")
        if step >= count:
            slices, future, before = self._future(
                data, step - count + 1 if inputs is None else len(inputs), inputs
            )
            if step - count >= len(future):
                raise ValueError(
                    f"`inputs` needs a row for each step from {count} to {step}; it has {len(future)}."
                )
            return factor_at(slices, future, ahead(slices, future, before, names), variable, step - count)
        slices, series = self._read(data)
        found = marginals(forward(slices, series).require(series), names, smooth=True)
        return factor_at(slices, series, found, variable, step % count)

    def most_probable_path(self, data: pd.DataFrame, groups: Any = None) -> pd.DataFrame:
        """Return the values of the latents that are most probable together (the Viterbi path), a column for each."""
        slices, series = self._read(data, groups)
        if not slices.latents:
            raise ValueError("The model has no latents. For the empty cells of a frame, use `smooth`.")
        columns, path = [], best_path(slices, series)
        for name, values in path.items():
            axis, values = slices.axis(name), series.in_rows(values)
            is_discrete = isinstance(axis, States)
            columns.append(
                pd.Categorical.from_codes(values.astype(np.int32), dtype=categories(axis), validate=False)
                if is_discrete
                else values
            )
        result = pd.DataFrame(dict(enumerate(columns)), series.index, copy=False)
        result.columns = labelled(path)
        return result

    def online(self) -> OnlineFilter:
        """Return a filter that takes one row at a time, and has `update`, `forecast` and `belief`."""
        return OnlineFilter(self._slices())

    def simulate(
        self,
        n_time_slices: int,
        n_samples: int = 1,
        inputs: pd.DataFrame | None = None,
        include_latents: bool = False,
        seed: int | np.random.Generator | None = None,
    ) -> pd.DataFrame:
        """Draw a series of `n_time_slices` steps, or `n_samples` of them under an index of "series" and "step".

        `inputs` has a row for each step. Its cells are kept as they are, and their descendants drawn from them.
        """
        slices, rng = self._slices(), np.random.default_rng(seed)
        steps, count = check_steps(n_time_slices, "n_time_slices"), check_steps(n_samples, "n_samples")
        one = blank_series(slices, steps, inputs, pd.RangeIndex(steps))
        index = pd.MultiIndex.from_product([range(count), one.index], names=["series", "step"])
        values = {name: np.append(np.nan, np.tile(own[1:], count)) for name, own in one.values.items()}
        series = Series(values, np.tile(one.starts, count), index if count > 1 else one.index)
        fill(slices, series, slices.names, {name: rng.standard_normal(len(series)) for name in self.names})
        columns = {}
        for name in (name for name in self.names if include_latents or name not in slices.latents):
            axis, own = slices.axis(name), values[name][1:]
            if not isinstance(axis, States):
                own = np.where(np.tile(np.isnan(one.values[name][1:]), count), axis.recording.round(own), own)
            columns[name] = in_dtype(decode(own, axis), self.nodes[name, 1].get(DTYPE))
        return frame(columns).set_axis(series.index)

    def plot(self, ax: Any = None) -> Any:
        """Draw the graph of two slices, side by side, and return the matplotlib ``Axes``."""
        from ..plotting.time import plot_slices

        return plot_slices(self._static, self.latents, ax)

    def plot_beliefs(
        self, data: pd.DataFrame, variable: Hashable, steps: int = 0, coverage: float = 0.9, ax: Any = None
    ) -> Any:
        """Draw a name through one series and a forecast of so many `steps`, and return the matplotlib ``Axes``.

        A number is a smoothed mean in a band of this `coverage`. A discrete name is its states' probabilities.
        """
        from ..plotting.time import plot_band, plot_shares

        past = self.smooth(data, variables=[variable], coverage=coverage)
        future = self.forecast(data, steps, variables=[variable], coverage=coverage) if steps else past[:0]
        if isinstance(axis := self._slices().axis(variable), States):
            return plot_shares(variable, axis.names, past, future, ax)
        return plot_band(variable, coverage, past, future, ax)
