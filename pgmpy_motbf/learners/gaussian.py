"""``method="gaussian"``: a least-squares line for each joint state of the discrete parents, kept as a law."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ..bases import REAL
from ..data import Column, Family, equal_rows
from ..projection.gaussian import GaussianCPD
from .auto.gaussian import ConditionalGaussian
from .auto.sample import Sample
from .default import fit_families

# The least noise, as a share of the child's spread: the sums of squares have no more digits.
_LEAST_SPREAD = 1e-7
# Past this many joint states the parents act through a sum.
_MAX_SETTINGS = 4096
# Fewer rows than this may all be on an atom by chance.
_TELLING_ROWS = 10


def without_atoms(column: Column, parents: Sequence[Column], weights: np.ndarray) -> Column:
    """Return a column as a Gaussian takes it: with no atoms, unless it has bounds or some group has no spread."""
    if not column.recording.atoms or np.isfinite(column.domain).any():
        return column
    seen = np.isfinite(column.values)
    groups = equal_rows(
        (np.nan_to_num(own.values[seen], nan=-1) for own in parents if own.states), int(seen.sum())
    )
    sizes = np.bincount(groups, weights[seen])
    for atom in column.recording.atoms:
        if (
            (np.bincount(groups, column.values[seen] != atom) == 0)
            & (sizes >= min(_TELLING_ROWS, sizes.sum() / 4))
        ).any():
            return column
    return replace(column, recording=replace(column.recording, atoms=()))


def has_line(family: Family) -> bool:
    """Whether a family's CPD is a `GaussianCPD`. A state, or a number with atoms or bounds, gets a table."""
    child, settings = family.child, prod(parent.states.size for parent in family.parents if parent.states)
    plain = child.states is None and not child.recording.atoms and bool(np.isinf(child.domain).all())
    return plain and settings <= _MAX_SETTINGS


def _cpd(family: Family, pilot: Any) -> GaussianCPD:
    if any(parent.recording.atoms for parent in family.parents):
        # A pilot gives each atom of a parent a line of its own.
        family, pilot = (
            replace(family, parents=tuple(replace(own, recording=REAL) for own in family.parents)),
            None,
        )
    child, states = (
        family.child,
        {parent.name: parent.states.names for parent in family.parents if parent.states},
    )
    fit = (
        pilot.density.pilots[0]
        if pilot
        else ConditionalGaussian.of(Sample.of(family), child.resolution, _LEAST_SPREAD)
    )
    numbers, shape = (
        [parent.name for parent in family.continuous_parents],
        [len(names) for names in states.values()],
    )
    intercepts, slopes = fit.lines(np.zeros((len(numbers), 1)))
    beta = np.vstack([intercepts, slopes]).T.reshape(*shape, -1)
    cpd = GaussianCPD(child.name, beta, fit.sds.reshape(shape), numbers, states)
    cpd.recording = child.recording
    cpd.details["ranges"] = {
        own.name: (float(own.values.min()), float(own.values.max())) for own in family.continuous_parents
    }
    return cpd


def fit_gaussians(
    families: Sequence[Family], n_jobs: int = 1, pilots: Mapping[Hashable, Any] | None = None
) -> list[Any]:
    """Return the CPD of each family, from its pilot if that is already fitted."""
    others = [family for family in families if not has_line(family)]
    given = {own.child.name: pilots[own.child.name] for own in others if pilots and own.child.name in pilots}
    tables = dict(zip(others, fit_families(others, True, n_jobs, given) if others else ()))
    return [tables.get(family) or _cpd(family, (pilots or {}).get(family.child.name)) for family in families]
