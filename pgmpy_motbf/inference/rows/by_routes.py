"""Blocks of rows whose component has laws, or tables too wide to contract: they take the routes of a query."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ...bases import Cells, States
from ...data import equal_rows
from ...engine import ROW_AXIS, ROWS, Term, Total
from ...limits import TooLargeError
from ..evidence import read_evidence
from ..network import Network
from ..part import Diagnostics, Part, TooCostlyError
from ..quadrature.adaptive import Quadrature, node_weights, quadrature
from ..routes import budget, by_sampling, without_sampling
from .by_contraction import Found, Summary, joined
from .groups import Columns, Group, as_points, log_densities

# Rows that are tried together, and into how many parts they are cut if their posteriors need too many cells.
_ROWS, _PARTS = 4096, 8
# Rows with nothing to integrate that are scored at once.
_WHOLE_ROWS = 65_536
# Meshes that serve all rows may cost so many times those of one question.
_SHARED_BUDGET = 20


def parts(
    network: Network, columns: Columns, group: Group, wanted: set[Hashable]
) -> Iterator[tuple[np.ndarray, Part]]:
    """Yield places among a group's rows, each with a part that holds them. Censored cells in one are alike."""
    rows, (hidden, nodes) = group.rows, group.component
    ends = [
        [getattr(interval, end) for interval in np.asarray(columns[v].intervals)[rows]]
        for v in group.censored
        for end in ("left", "right", "closed_left", "closed_right")
    ]
    kinds = equal_rows(np.array(ends, dtype=float), len(rows))
    for alike in np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum()[:-1]):
        seen = read_evidence(network, {v: columns[v].intervals[rows[alike[0]]] for v in group.censored})  # type: ignore[index]
        for start in range(0, len(alike), step := _ROWS if hidden else _WHOLE_ROWS):
            places = alike[start : start + step]
            points = as_points(network, {v: columns[v].values[rows[places]] for v in group.given(network)})
            messages = [group.message.with_coefs(group.message.coefs[places])] if group.message else []
            for v in (v for v in group.partly_seen if v in hidden):
                axis: Any = network.axes[v]
                others = np.abs(columns[v].values[rows[places], None] - np.arange(axis.size)) > 0
                messages.append(Term((ROWS, v), (ROW_AXIS, axis), 1.0 - others))
            targets = [v for v in hidden if v in wanted]
            yield (
                places,
                Part(
                    network, nodes, targets, points, seen.intervals, seen.likelihoods + messages, len(places)
                ),
            )


def fixed_terms(part: Part, moving: Collection[Hashable]) -> tuple[list[Term | Total], Any]:
    """Return terms for all of a part's laws but some `moving` tables, and the log of their scale."""
    with np.errstate(all="ignore"):
        tables = quadrature(part, False, budget(part) * part.rows).tables
        if not {
            v for node in part.nodes if node in moving for v in (node, *part.network.parents[node])
        }.isdisjoint([*tables.numbers, *tables.formulas]):
            raise TooCostlyError
        meshes = (
            Quadrature(tables, budget(part) * _SHARED_BUDGET).converge()[0].meshes if tables.numbers else {}
        )
        tables.tables = [node for node in tables.tables if node not in moving]
        terms, log_scale = tables.terms(tables.logs(meshes), meshes)
    return terms + node_weights(meshes), np.zeros(part.rows) + log_scale


def _one_row(part: Part, summary: Summary | None, reports: list[Diagnostics]) -> Found:
    answer = without_sampling(part, False) or by_sampling(part, False, tails=False)
    found: dict[Hashable, Any] = {}
    if answer.log_total > -np.inf:
        reports.append(answer.diagnostics)
    for at, variable in enumerate(part.targets if summary else ()):
        # An impossible row has no posterior; the caller discards this placeholder.
        term = answer.posteriors[at] if answer.log_total > -np.inf else _placeholder(part, variable)
        found[variable] = summary.function(Term((ROWS, variable), (ROW_AXIS, term.axes[0]), term.coefs[None]))  # type: ignore[union-attr]
    return np.array([answer.log_total]), found


def _placeholder(part: Part, variable: Hashable) -> Term:
    axis = part.network.axes[variable]
    axis = axis if isinstance(axis, States) else Cells([0.0, 1.0], 1)
    return Term((variable,), (axis,), np.ones(axis.size) / axis.size)


def _rows(part: Part, summary: Summary | None, reports: list[Diagnostics]) -> Found:
    if not (part.unknown or part.has_hub):
        return sum((log_densities(part.network, v, part.points) for v in part.nodes), np.zeros(part.rows)), {}
    if part.rows == 1 and not part.has_hub:
        return _one_row(part.take(0), summary, reports)
    answer = None if part.is_tabular else without_sampling(part, False)
    if answer is None and part.has_hub:
        raise TooLargeError("A hub's messages cannot be sampled.")
    if answer is None:
        step = -(-part.rows // _PARTS)
        return joined(
            [_rows(part.take(slice(at, at + step)), summary, reports) for at in range(0, part.rows, step)]
        )
    logs = np.broadcast_to(np.where(np.isnan(answer.log_total), -np.inf, answer.log_total), part.rows)
    return logs, {
        v: summary.function(posterior) for v, posterior in zip(part.targets, answer.posteriors)
    } if summary else {}


def answer_part(part: Part, summary: Summary | None) -> tuple[Found, Sequence[Diagnostics]]:
    """Return what is found for a part's rows, and the diagnostics of those that came out poorly."""
    reports: list[Diagnostics] = []
    return _rows(part, summary, reports), [report for report in reports if not report.converged]
