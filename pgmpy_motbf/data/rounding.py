"""Finding how a column of numbers was written down: its rounding unit and its repeated values.

Every function here takes the increasing distinct `values` and how many rows hold each (`counts`), so
weights and repeated rows lead to the same decisions.
"""

import numpy as np

from ..bases import Recording

# A value this close to a step, in units, is on it: floating-point arithmetic leaves such errors.
_SLACK = 1e-4
# A lattice is believed when chance would explain it once in a thousand.
_EVIDENCE = np.log(1e3)
# The share of rows on a step that makes it the resolution, and the share of ties that makes their gap so.
_NEARLY_ALL, _MOSTLY_TIED = 0.9, 0.75
# A step is coarser than another from this ratio: between the same step and every second one.
_COARSER = 1.5
# Samples keep to steps above this share of the standard deviation. Finer ones hardly show.
_VISIBLE_STEP = 0.1
# Each atom costs a function in every table. It holds this share of the rows, and this many times an ordinary value's.
_MOST_ATOMS, _ATOM_SHARE, _ATOM_EXCESS = 3, 0.01, 4.0
# The neighbours from which a floor or a ceiling must stand out.
_NEIGHBOURS = 10
# Over fewer steps than this, rounding alone can put nearly every row on one of them.
_ATOM_STEPS = 5.5
# The most values of a list, such as doses, and the rows of a typical one.
_MOST_LISTED, _LISTED_ROWS = 16, 5
# The digits that rounding may have while a float still shows it, and the rows that rule out most of them at no cost.
_DIGITS, _PROBES = 12, 32


def find_recording(values: np.ndarray, counts: np.ndarray) -> tuple[Recording, float]:
    """Return the recording and the resolution of a column.

    Examples
    --------
    >>> recording, resolution = find_recording(np.arange(0.0, 60.0, 10.0), np.array([9.0, 14, 20, 18, 11, 5]))
    >>> recording.unit, recording.atoms, resolution
    (10.0, (0.0,), 10.0)
    """
    if len(values) == 0:
        return Recording(), 0.0
    unit = _decimal_unit(values, counts)
    if values[-1] - values[0] <= _float_error(values):
        unit, value = unit or _fourth_digit(values[0]), float(values[counts.argmax()])
        return Recording(unit, value, (value,)), unit
    converted = _converted_unit(values)
    unit = converted if converted > _COARSER * unit else unit
    steps = Recording(unit, _origin(values, unit))
    snapped = snap(values, steps)
    starts, totals = np.flatnonzero(np.concatenate([[True], snapped[1:] != snapped[:-1]])), counts
    if len(starts) < len(snapped):
        snapped, totals = snapped[starts], np.add.reduceat(counts, starts)

    atoms = _atoms(snapped, totals, unit)
    rest, weights = snapped[~atoms], totals[~atoms]
    resolution = max(unit, _decimal_unit(rest, weights, _NEARLY_ALL) if len(rest) > 2 else 0.0)
    gap = _tied_gap(rest, weights)
    resolution = gap if gap > _COARSER * resolution else resolution
    if len(rest) == 1 and not resolution:
        resolution = _fourth_digit(np.abs(values).max())

    listed = _are_listed(snapped, totals, unit, resolution)
    atoms |= listed

    whole = unit >= 1 and unit % 1 == 0 and steps.origin % 1 == 0
    if whole or (unit and weights.max() >= 2 and unit > _VISIBLE_STEP * _deviation(rest, weights)):
        atoms[0] |= snapped[0] == 0
        atoms[-1] &= listed or not atoms.all()
        return Recording(unit, steps.origin, tuple(snapped[atoms].tolist())), resolution
    # Values stay as they are, so an atom is the most frequent spelling of its step.
    ends = np.append(starts[1:], len(values))
    spellings = [values[a + counts[a:b].argmax()] for a, b in zip(starts[atoms], ends[atoms])]
    return Recording(atoms=tuple(map(float, spellings))), resolution


def _are_listed(values: np.ndarray, counts: np.ndarray, unit: float, resolution: float) -> bool:
    """Tell whether a column takes these values and no others."""
    if len(values) > _MOST_LISTED:
        return False
    # A few values on no common step, such as doses, have nothing between them; two or three have no shape.
    few = len(values) <= _MOST_ATOMS or max(resolution, np.median(np.diff(values))) > _COARSER * unit
    # New rows bring a new value about as often as these hold a value that is seen once.
    complete = (counts < 2).sum() <= _ATOM_SHARE * counts.sum()
    return bool(few and complete and np.quantile(counts, 0.5, method="lower") >= _LISTED_ROWS)


def _deviation(values: np.ndarray, counts: np.ndarray) -> float:
    return float(np.sqrt(np.average((values - np.average(values, weights=counts)) ** 2, weights=counts)))


def snap(numbers: np.ndarray, recording: Recording) -> np.ndarray:
    """Move the numbers that miss a step only by floating-point error onto it."""
    if not recording.unit:
        return numbers
    with np.errstate(invalid="ignore", over="ignore"):
        steps = recording.round(numbers)
        return np.where(np.abs(steps - numbers) <= _SLACK * recording.unit, steps, numbers)


def _float_error(values: np.ndarray) -> float:
    """The difference that a few arithmetic operations may put between equal values."""
    return float(8 * np.spacing(max(-values[0], values[-1])))


def _fourth_digit(value: float) -> float:
    """A width for a lone value that shows no rounding, since a density needs one."""
    return float(10 ** (np.floor(np.log10(abs(value))) - 3))


def _origin(values: np.ndarray, unit: float) -> float:
    """Zero if it is a step, else the value nearest to it."""
    nearest = float(values[np.abs(values).argmin()])
    if not unit or (abs(nearest / unit - round(nearest / unit)) < 1e-9):
        return 0.0
    return nearest


def _is_whole(scaled: np.ndarray) -> np.ndarray:
    whole = np.rint(scaled)
    return np.abs(scaled - whole) <= np.where(whole == 0, 1e-12, 1e-8 + 1e-15 * np.abs(scaled))


def _decimal_unit(values: np.ndarray, counts: np.ndarray, share: float = 1.0) -> float:
    """The coarsest decimal step, such as 0.01, 0.25 or 10, that holds `share` of the rows; or 0."""
    largest = max(-values[0], values[-1])
    if largest == 0:
        return 1.0
    magnitude = int(np.floor(np.log10(largest)))
    if magnitude >= 15:
        return 0.0
    places = np.arange(max(0, -magnitude), max(1, _DIGITS - magnitude))
    cumulative = counts.cumsum()
    probes = values[np.searchsorted(cumulative, (np.arange(_PROBES) + 0.5) / _PROBES * cumulative[-1])]
    likely = _is_whole(probes * 10.0 ** places[:, None]).mean(axis=1) >= share / 2
    for scale in 10.0 ** places[likely]:
        on = _is_whole(values * scale)
        if counts[~on].sum() > (1 - share) * cumulative[-1] or (share < 1 and on.sum() < 3):
            continue
        multiple = max(1, int(np.gcd.reduce(np.diff(np.rint(values[on] * scale).astype(np.int64)))))
        # Any two values fit some multiple. Ties add a little evidence, bar those of a possible atom.
        ties = np.floor(np.log2(np.maximum(counts[on], 1)) / 2)
        witnesses = on.sum() - 2 + ties.sum() - ties.max()
        return float((multiple if witnesses * np.log(multiple) >= _EVIDENCE else 1) / scale)
    return 0.0


def _converted_unit(values: np.ndarray) -> float:
    """The least gap, if all values are whole multiples of it apart, as after a change of units; or 0."""
    gaps = values[1:] - values[:-1]
    real = gaps[gaps > max(_float_error(values), 1e-12 * (values[-1] - values[0]))]
    if len(real) < 4 or real.min() * _SLACK < _float_error(values) / 8:
        return 0.0
    span = values[-1] - values[0]
    unit = span / np.rint(gaps / real.min()).sum()
    steps = (values - values[0]) / unit
    return float(unit) if np.abs(steps - np.rint(steps)).max() <= _SLACK / 2 else 0.0


def _tied_gap(values: np.ndarray, counts: np.ndarray) -> float:
    """The typical distance between heavily tied neighbours, or 0 if many rows are not tied."""
    total = counts.sum()
    if counts[counts >= 2].sum() < _MOSTLY_TIED * total:
        return 0.0
    descending = -np.sort(-counts)
    heavy = counts >= max(2, descending[np.searchsorted(descending.cumsum(), _NEARLY_ALL * total)])
    if heavy.sum() < (2 if heavy.all() else 3):
        return 0.0
    gaps = np.diff(values[heavy], prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[1:], gaps[:-1])
    return float(np.quantile(nearest, 0.5, weights=counts[heavy], method="inverted_cdf"))


def _atoms(values: np.ndarray, counts: np.ndarray, unit: float) -> np.ndarray:
    """Flag the values that are repeated far more than a density would explain."""
    atoms = np.zeros(len(values), dtype=bool)
    least = max(_ATOM_SHARE * counts.sum(), _ATOM_EXCESS + 1)
    if counts.max() < least or len(values) < 2 or values[-1] - values[0] < _ATOM_STEPS * unit:
        return atoms

    def stands_out(position: int, others: np.ndarray) -> bool:
        return bool(counts[position] >= max(least, _ATOM_EXCESS * others.max(initial=0) + 1))

    # A floor or a ceiling need only stand out from its neighbours. Elsewhere a value must stand out
    # from all others, or it is one of many heaps.
    atoms[0], atoms[-1] = stands_out(0, counts[1:][:_NEIGHBOURS]), stands_out(-1, counts[:-1][-_NEIGHBOURS:])
    ranked = np.flatnonzero(~atoms)[np.argsort(-counts[~atoms], kind="stable")]
    for number in range(min(_MOST_ATOMS - atoms.sum(), len(ranked) - 1), 0, -1):
        if stands_out(ranked[number - 1], counts[ranked[number:]]):
            for position in ranked[:number]:
                # High counts on adjacent steps are a steep density.
                adjacent = np.abs(values - values[position]) < _COARSER * unit
                adjacent[position] = False
                atoms[position] = stands_out(position, counts[adjacent])
            break
    return atoms
