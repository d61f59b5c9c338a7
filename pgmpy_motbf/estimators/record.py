"""What a model knows of its fit. It is plain data among each node's attributes, and so is copied and saved."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
from pgmpy.factors.discrete import TabularCPD

from ..data import dtype_name
from ..factors import MoTBFCPD

RECORD = "fit"
"""The attribute of a node that holds its record."""

DTYPE = "fit_dtype"
"""The attribute of a node that names the dtype of the column it was fitted to."""

Records = dict[Hashable, dict[str, Any]]

# Settings for the whole network. Types and priors need no record, since the CPDs hold them.
_SETTINGS = ("method", "basis", "degree", "smoothing", "max_iter", "tol", "atol")


def records_of(model: Any, settings: Mapping[str, Any], rows: float) -> Records:
    """Return each node's record of a fit to so many `rows`, by an estimator with these `settings`."""
    common = {"rows": rows, **{name: settings[name] for name in _SETTINGS if name in settings}}
    groups = {node: at for at, group in enumerate(settings.get("tied") or ()) for node in group}
    fixed, shared = (set(settings.get(name) or ()) for name in ("fixed", "shared_variance"))
    return {
        node: {**common, "fixed": node in fixed, "tied": groups.get(node), "shared_variance": node in shared}
        for node in model
    }


def record_dtypes(model: Any, data: pd.DataFrame) -> None:
    """Note the dtype of each node's column, which samples and predictions are then given."""
    latents = model.latents
    for label, dtype in zip(data.columns.tolist(), data.dtypes):
        if label in model and label not in latents:
            model.nodes[label][DTYPE] = dtype_name(dtype)


def _records(model: Any) -> Records:
    return {node: attributes[RECORD] for node, attributes in model.nodes(data=True) if RECORD in attributes}


def recorded_rows(model: Any) -> float | None:
    """Return the number of rows that a model has seen, or None if it has no record."""
    return max((record["rows"] for record in _records(model).values()), default=None)


def recorded_settings(model: Any) -> dict[str, Any]:
    """Return the settings with which a model was fitted. Laws that were written by hand count as fixed."""
    records = _records(model)
    details = {cpd.variable: cpd.details for cpd in model.cpds if hasattr(cpd, "details")}
    # Without a record, a learned CPD still names its method.
    named = ({"method": d["method"], "basis": d["basis"]} for d in details.values() if "basis" in d)
    first = next(iter(records.values()), None) or next(named, {})
    laws = (cpd.variable for cpd in model.cpds if not isinstance(cpd, TabularCPD | MoTBFCPD))
    fixed = [node for node in laws if not details.get(node)]
    fixed += [node for node, record in records.items() if record["fixed"] and node not in fixed]
    groups: dict[tuple[int, int], list[Hashable]] = {}
    for node, record in records.items():
        if record["tied"] is not None and node not in fixed:
            # A node that has since gained or lost a parent cannot share the others' CPD.
            groups.setdefault((record["tied"], model.in_degree(node)), []).append(node)
    return {
        **{name: first[name] for name in _SETTINGS if name in first},
        "domains": {v: d["declared_domain"] for v, d in details.items() if "declared_domain" in d},
        "fixed": fixed,
        "tied": list(groups.values()),
        "shared_variance": [node for node, record in records.items() if record["shared_variance"]],
    }
