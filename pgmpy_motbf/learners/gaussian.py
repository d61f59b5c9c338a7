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
# A group with fewer rows than this, and a smaller share of them, may all be on an atom by chance.
_TELLING_ROWS, _TELLING_SHARE = 10, 0.25


def without_atoms(column: Column, parents: Sequence[Column], weights: np.ndarray) -> Column:
    """Return a column as a Gaussian takes it: with no atoms, unless it has bounds or some group has no spread."""
    if not column.recording.atoms or np.isfinite(column.domain).any():
        return column
    seen = np.isfinite(column.values)
    codes = (np.nan_to_num(parent.values[seen], nan=-1) for parent in parents if parent.states)
    groups = equal_rows(codes, int(seen.sum()))
    sizes = np.bincount(groups, weights[seen])
    telling = sizes >= min(_TELLING_ROWS, _TELLING_SHARE * sizes.sum())
    off_atom = (np.bincount(groups, column.values[seen] != atom) for atom in column.recording.atoms)
    if any((telling & (counts == 0)).any() for counts in off_atom):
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
        pilot = None
        family = replace(family, parents=tuple(replace(parent, recording=REAL) for parent in family.parents))
    child, numbers = family.child, family.continuous_parents
    states = {parent.name: parent.states.names for parent in family.parents if parent.states}
    if pilot:
        fit = pilot.density.pilots[0]
    else:
        fit = ConditionalGaussian.of(Sample.of(family), child.resolution, _LEAST_SPREAD)
    shape = [len(names) for names in states.values()]
    beta = np.vstack(fit.lines(np.zeros((len(numbers), 1)))).T.reshape(*shape, -1)
    cpd = GaussianCPD(child.name, beta, fit.sds.reshape(shape), [parent.name for parent in numbers], states)
    cpd.recording = child.recording
    cpd.details["ranges"] = {c.name: (float(c.values.min()), float(c.values.max())) for c in numbers}
    return cpd


def fit_gaussians(
    families: Sequence[Family], n_jobs: int = 1, pilots: Mapping[Hashable, Any] | None = None
) -> list[Any]:
    """Return the CPD of each family, from its pilot if that is already fitted."""
    pilots, others = pilots or {}, [family for family in families if not has_line(family)]
    given = {name: pilots[name] for family in others if (name := family.child.name) in pilots}
    tables = dict(zip(others, fit_families(others, True, n_jobs, given) if others else ()))
    return [tables.get(family) or _cpd(family, pilots.get(family.child.name)) for family in families]
