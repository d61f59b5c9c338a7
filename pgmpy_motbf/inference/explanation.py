"""Why a posterior is what it is, what could change it, and which variables would tell most."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from itertools import combinations
from math import comb
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pgmpy import config
from pgmpy.factors.discrete import DiscreteFactor
from tqdm.auto import tqdm

from ..bases import States
from ..factors.distribution import labels

# Every subset of this many findings is asked. More findings share as many queries, in at least so many orders.
_ALL_SUBSETS, _LEAST_ORDERS = 7, 4


class _Chart(pd.DataFrame):
    """A DataFrame whose `plot` is one picture, which its rows keep when they are selected or rounded."""

    _picture: ClassVar[str]
    _needs: ClassVar[set[str]]

    @property
    def _constructor(self) -> type:
        return type(self)

    @property
    def plot(self) -> Any:
        """``plot(ax=None)`` draws the table, and returns the matplotlib ``Axes``."""
        if not (self.attrs and self._needs <= set(self.columns)):
            return pd.DataFrame(self).plot
        from .. import plotting

        return lambda ax=None: getattr(plotting, self._picture)(self, ax)


class Explanation(_Chart):
    """Each finding's part in the move from ``attrs["prior"]`` to ``attrs["posterior"]``. It plots as a waterfall."""

    _picture, _needs = "plot_waterfall", {"value", "contribution"}


class Sensitivity(_Chart):
    """How far each variable could move an answer from ``attrs["baseline"]``. It plots as a tornado."""

    _picture, _needs = "plot_tornado", {"low", "high", "at_low", "at_high"}


class Measure(NamedTuple):
    """One number of the target's posterior, as a function of the evidence; and its name."""

    at: Callable[[Mapping], float]
    name: str


def measure(
    posterior: Callable[[Mapping], Any], evidence: Mapping, state: Any, statistic: Callable | None
) -> Measure:
    """Return the user's `statistic` of a posterior, or else a number's mean or the probability of a state."""
    now = posterior(evidence)
    (target,) = now.variables
    if state is not None and (statistic is not None or not isinstance(now, DiscreteFactor)):
        raise ValueError(
            f"`state` is for a discrete target with no `statistic`. Leave it out, or give {target!r} a statistic "
            "such as `lambda posterior: posterior.sf(4)`."
        )
    if statistic is not None:
        if not callable(statistic):
            raise TypeError(f"`statistic` is a function from a posterior to a number; got {statistic!r}.")
        return Measure(lambda given: float(statistic(posterior(given))), f"statistic of {target}")
    if not isinstance(now, DiscreteFactor):
        return Measure(lambda given: float(posterior(given).mean()), f"mean of {target}")
    states = States(now.state_names[target])
    usual = 1 if states.size == 2 else int(now.values.argmax())
    code = usual if state is None else states.code(state, target)
    return Measure(lambda given: float(posterior(given).values[code]), f"P({target} = {states.names[code]})")


def _progress(items: Iterable, show: bool) -> Iterable:
    return tqdm(items, delay=2, disable=not (show and config.SHOW_PROGRESS))


def _shapley(worth: Callable[[frozenset], float], count: int, show: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the Shapley value of each of `count` players, and its standard error."""
    if count <= _ALL_SUBSETS:
        values = np.zeros(count)
        subsets = [frozenset(subset) for size in range(count) for subset in combinations(range(count), size)]
        for others in _progress(subsets, show):
            for player in set(range(count)) - others:
                gain = worth(others | {player}) - worth(others)
                values[player] += gain / (count * comb(count - 1, len(others)))
        return values, np.zeros(count)
    rng = np.random.default_rng(0)
    gains = np.zeros((max(2**_ALL_SUBSETS // count, _LEAST_ORDERS), count))
    for pair_gains in _progress(gains, show):
        # An order with its reverse is exact where findings act only in pairs.
        for order in (forward := rng.permutation(count)), forward[::-1]:
            pair_gains[order] += (
                np.diff([worth(frozenset(order[:size].tolist())) for size in range(count + 1)]) / 2
            )
    return gains.mean(axis=0), gains.std(axis=0, ddof=1) / len(gains) ** 0.5


def explanation(answer: Measure, evidence: Mapping, show_progress: bool) -> Explanation:
    """Return the table of `explain`."""
    names = list(evidence)

    @cache
    def worth(known: frozenset) -> float:
        return answer.at({name: evidence[name] for at, name in enumerate(names) if at in known})

    everything = frozenset(range(len(names)))
    prior, posterior = worth(frozenset()), worth(everything)
    values, errors = _shapley(worth, len(names), show_progress)
    columns = {
        "value": pd.Series(list(evidence.values()), dtype=object),
        "contribution": values,
        "share": values / (posterior - prior) if not np.isclose(posterior, prior, 1e-9, 0) else np.nan,
        "first": [worth(frozenset([at])) - prior for at in range(len(names))],
        "last": [posterior - worth(everything - {at}) for at in range(len(names))],
        **({"standard_error": errors} if len(names) > _ALL_SUBSETS else {}),
    }
    table = Explanation(columns).set_axis(labels(names)).iloc[np.argsort(-np.abs(values), kind="stable")]
    table.attrs.update(statistic=answer.name, prior=prior, posterior=posterior, findings=len(names))
    return table


def _trial_values(posterior: Any, coverage: float) -> list:
    """Return a variable's possible states, or else its median and the ends of its central interval."""
    if isinstance(posterior, DiscreteFactor):
        (names,) = posterior.state_names.values()
        return [name for name, probability in zip(names, posterior.values) if probability > 0]
    return np.unique([*posterior.interval(coverage), posterior.median()]).tolist()


def swings(
    answer: Measure,
    evidence: Mapping,
    variables: list[Hashable],
    posterior_of: Callable[[Hashable, Mapping], Any],
    coverage: float,
    show_progress: bool,
) -> Sensitivity:
    """Return the table of `sensitivity`."""
    rows = []
    for variable in _progress(variables, show_progress):
        others = {name: value for name, value in evidence.items() if name != variable}
        values = _trial_values(posterior_of(variable, others), coverage)
        found = np.array([answer.at({**others, variable: value}) for value in values])
        rows.append([found.min(), found.max(), np.ptp(found), values[found.argmin()], values[found.argmax()]])
    numbers = dict.fromkeys(["low", "high", "swing"], float)
    table = Sensitivity(rows, labels(variables), [*numbers, "at_low", "at_high"], object).astype(numbers)
    table = table.sort_values("swing", ascending=False, kind="stable")
    table.attrs.update(statistic=answer.name, baseline=answer.at(evidence))
    return table
