"""The recursions in time, which cannot be vectorised. Importing this loads numba, so it is imported only when used.

The finite ones work on flat arrays. A `layout` has a row for each run of steps of one pattern, after one for the
step before them. A row holds the `count` of steps; where the first one's states are `at`, their number or `size`,
and the `pitch` from one to the next; the `place` of its (source, state) matrix, the `sources`, and the `stride` to
the next step's matrix. Consecutive states of the step before that differ in nothing that matters now make one
source. Arrays are copied by plain loops, which numba compiles several times as fast as slices.
"""

from typing import Any

import numpy as np
from numba import njit

# Products of two probabilities above this are normal floats, which are quick. Smaller ones count as zero.
LEAST = 1e-150
# A sum below this may have lost terms in that way, and is worked out again in logs.
_DOUBTFUL = 1e-130
# A term this many nats under the largest adds nothing to a sum.
_NEGLIGIBLE = 36.0
_LOG_ROOT_TWO_PI = 0.9189385332046727

compiled = njit(cache=True, error_model="numpy")
inlined = njit(cache=True, error_model="numpy", inline="always")


@compiled
def lay_out(patterns: np.ndarray, table: np.ndarray, before: int) -> np.ndarray:
    """Return the layout of steps of these `patterns`, each of which has its first row in `table`."""
    runs = 1
    for step in range(1, len(patterns)):
        runs += patterns[step] != patterns[step - 1]
    layout, taken = np.zeros((runs + 1, 7), np.int64), np.zeros(len(table), np.int64)
    layout[0, 0], layout[0, 2], layout[0, 3], stop = 1, before, 1, 0
    for run in range(1, runs + 1):
        start, pattern = stop, patterns[stop]
        while stop < len(patterns) and patterns[stop] == pattern:
            stop += 1
        for column in range(7):
            layout[run, column] = table[pattern, column]
        layout[run, 0] = stop - start
        layout[run, 1] += taken[pattern]
        layout[run, 4] += taken[pattern] * table[pattern, 6]
        taken[pattern] += stop - start
    return layout


@inlined
def _log_sum(logs: np.ndarray, at: int, matrices: np.ndarray, place: int, stride: int, count: int) -> float:
    """Return the log of the sum of exp(logs[at + i] + matrices[place + i * stride]), for `count` values of i."""
    top, total = -np.inf, 0.0
    for i in range(count):
        top = max(top, logs[at + i] + matrices[place + i * stride])
    for i in range(count):
        gap = logs[at + i] + matrices[place + i * stride] - top
        if gap > -_NEGLIGIBLE:
            total += np.exp(gap)
    return top + np.log(total)


@compiled
def _merge(shares: np.ndarray, logs: np.ndarray, inner: int, sources: int) -> None:
    """Replace the probabilities of states, and their logs, with those of sources of `inner` states each."""
    nothing = np.zeros(1)
    for i in range(sources):
        logs[i] = _log_sum(logs, i * inner, nothing, 0, 0, inner)
        shares[i] = np.exp(logs[i])


@compiled
def forward(
    layout: np.ndarray,
    log_matrices: np.ndarray,
    matrices: np.ndarray,
    emissions: np.ndarray,
    before: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each step's log-likelihood, and the predicted and filtered probabilities, and the logs of the last.

    `emissions` and `before` are logs. From an impossible step on, the log-likelihoods are minus infinity.
    """
    increments, step, last_size = np.full(layout[1:, 0].sum(), -np.inf), 0, len(before)
    predicted, filtered, logs = np.zeros(len(emissions)), np.zeros(len(emissions)), np.zeros(len(emissions))
    shares, own, sums = (
        np.empty(layout[:, 2].max()),
        np.empty(layout[:, 2].max()),
        np.empty(layout[:, 2].max()),
    )
    for i in range(len(before)):
        logs[i] = own[i] = before[i]
        filtered[i] = shares[i] = np.exp(before[i])
    for run in range(1, len(layout)):
        count, first, size, pitch, place, sources, stride = layout[run]
        for at in range(first, first + count):
            if last_size != sources:
                _merge(shares, own, last_size // sources, sources)
            for j in range(size):
                sums[j] = 0.0
            for i in range(sources):
                # Told that a place is not negative, the compiler uses vector instructions.
                weight, row = shares[i], max(place + i * size, 0)
                if weight > LEAST:
                    for j in range(size):
                        sums[j] += weight * matrices[row + j]
            top, total = -np.inf, 0.0
            for j in range(size):
                predicted[at + j * pitch] = sums[j]
                prior = (
                    np.log(sums[j])
                    if sums[j] > _DOUBTFUL
                    else _log_sum(own, 0, log_matrices, place + j, size, sources)
                )
                # An invalid parameter gives NaN, which is as impossible as it is in a static network.
                sums[j] = (
                    prior + emissions[at + j * pitch] if emissions[at + j * pitch] > -np.inf else -np.inf
                )
                top = max(top, sums[j])
            if not np.isfinite(top):
                return increments, predicted, filtered, logs
            for j in range(size):
                shares[j] = 1.0 if sums[j] == top else np.exp(sums[j] - top) if sums[j] > top - 700 else 0.0
                total += shares[j]
            increments[step] = top + np.log(total)
            for j in range(size):
                filtered[at + j * pitch] = shares[j] = shares[j] / total
                logs[at + j * pitch] = own[j] = sums[j] - increments[step]
            step, last_size, place = step + 1, size, place + stride
    return increments, predicted, filtered, logs


@compiled
def backward(
    layout: np.ndarray,
    log_matrices: np.ndarray,
    matrices: np.ndarray,
    emissions: np.ndarray,
    found: tuple[np.ndarray, ...],
    smoothed: np.ndarray,
) -> np.ndarray:
    """Fill in the `smoothed` probabilities from those of the last step, given what `forward` `found`.

    Return the expected number of moves through each entry of the matrices.
    """
    (increments, predicted, filtered, logs), moves, most = found, np.zeros(len(matrices)), layout[:, 2].max()
    shares, own, ratios, sums, step = (
        np.empty(most),
        np.empty(most),
        np.empty(most),
        np.empty(most),
        len(increments),
    )
    for run in range(len(layout) - 1, 0, -1):
        count, first, size, pitch, first_place, sources, stride = layout[run]
        for at in range(first + count - 1, first - 1, -1):
            step, place = step - 1, first_place + (at - first) * stride
            last, last_size, last_pitch = at - 1, size, pitch
            if at == first:
                last = layout[run - 1, 1] + layout[run - 1, 0] - 1
                last_size, last_pitch = layout[run - 1, 2], layout[run - 1, 3]
            for i in range(last_size):
                shares[i], own[i], sums[i] = filtered[last + i * last_pitch], logs[last + i * last_pitch], 0.0
            if last_size != sources:
                _merge(shares, own, last_size // sources, sources)
            for j in range(size):
                here, ratios[j] = at + j * pitch, 0.0
                if smoothed[here] > LEAST and predicted[here] > _DOUBTFUL:
                    ratios[j] = smoothed[here] / predicted[here]
                elif smoothed[here] > LEAST:
                    log_predicted = logs[here] - emissions[here] + increments[step]
                    for i in range(sources):
                        gap = own[i] + log_matrices[place + i * size + j] - log_predicted
                        if gap > -_NEGLIGIBLE:
                            moves[place + i * size + j] += smoothed[here] * np.exp(gap)
                            sums[i] += smoothed[here] * np.exp(gap)
            for i in range(sources):
                weight, row, total = shares[i], max(place + i * size, 0), sums[i]
                if weight > LEAST:
                    for j in range(size):
                        move = weight * matrices[row + j] * ratios[j]
                        moves[row + j] += move
                        total += move
                if last_size == sources:
                    smoothed[last + i * last_pitch] = total
                elif total > 0:
                    for k in range(i * (last_size // sources), (i + 1) * (last_size // sources)):
                        smoothed[last + k * last_pitch] = total * np.exp(logs[last + k * last_pitch] - own[i])
    return moves


@compiled
def viterbi(
    layout: np.ndarray, log_matrices: np.ndarray, emissions: np.ndarray, before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the best path to each last state, and the origins.

    Those are, step by step, the best state of each source if the step merges any, and then each state's best source.
    """
    origins, cursor, last_size = np.empty(2 * len(emissions), np.uint32), np.uint64(0), len(before)
    best, following = np.empty(layout[:, 2].max()), np.empty(layout[:, 2].max())
    for i in range(len(before)):
        best[i] = before[i]
    for run in range(1, len(layout)):
        count, first, size, pitch, place, sources, stride = layout[run]
        for at in range(first, first + count):
            if last_size != sources:
                for i in range(sources):
                    origin = i * (last_size // sources)
                    for k in range(origin + 1, origin + last_size // sources):
                        origin = k if best[k] > best[origin] else origin
                    best[i], origins[cursor] = best[origin], origin
                    cursor += np.uint64(1)
            for j in range(size):
                top, origin = best[0] + log_matrices[np.uint64(place + j)], 0
                for i in range(1, sources):
                    score = best[i] + log_matrices[np.uint64(place + i * size + j)]
                    origin = i if score > top else origin
                    top = score if score > top else top
                emission = emissions[np.uint64(at + j * pitch)]
                following[j], origins[cursor] = top + (emission if emission > -np.inf else -np.inf), origin
                cursor += np.uint64(1)
            for j in range(size):
                best[j] = following[j]
            last_size, place = size, place + stride
    return best[:last_size].copy(), origins[: np.int64(cursor)]


@compiled
def trace_back(layout: np.ndarray, origins: np.ndarray, state: Any) -> np.ndarray:
    """Return the states on the best path to the last `state`, from that of the step before the first."""
    path, cursor = np.empty(layout[:, 0].sum(), np.int64), len(origins)
    step = len(path) - 1
    for run in range(len(layout) - 1, 0, -1):
        count, size, sources = layout[run, 0], layout[run, 2], layout[run, 5]
        for left in range(count, 0, -1):
            path[step], step, cursor = state, step - 1, cursor - size
            state = np.int64(origins[np.uint64(cursor + state)])
            if (size if left > 1 else layout[run - 1, 2]) != sources:
                cursor -= sources
                state = np.int64(origins[cursor + state])
    path[0] = state
    return path


@compiled
def _fold(roots: np.ndarray, step: int, row: int, into: int, start: int, stop: int) -> None:
    """Turn the noises by Givens rotations, until a `row` has none from `start` to `stop` but that `into` one."""
    for column in range(start, stop):
        if roots[step, row, column] != 0:
            length = np.hypot(roots[step, row, into], roots[step, row, column])
            cos, sin = roots[step, row, into] / length, roots[step, row, column] / length
            for other in range(roots.shape[1]):
                first, second = roots[step, other, into], roots[step, other, column]
                roots[step, other, into] = cos * first + sin * second
                roots[step, other, column] = cos * second - sin * first
            roots[step, row, column] = 0.0


@compiled
def kalman_forward(
    lines: np.ndarray, values: np.ndarray, carried: np.ndarray, mean: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Filter in square-root form: each variable is a mean plus loadings on independent standard noises.

    `lines` has axes (step, member, coefficient): slopes in the `carried` members of the step before and in all of
    this one, then the intercept and the noise. `values` has axes (step, member). Return the log-likelihoods,
    the (step, variable) means and the (step, variable, noise) loadings. The variables are the noises that the
    step before handed on, its carried members, and the members. Only the first noises bear on later steps.
    """
    (count, size), width = values.shape, len(carried)
    increments, means = np.zeros(count), np.zeros((count, 2 * width + size))
    roots = np.zeros((count, 2 * width + size, width + size))
    for step in range(count):
        for a in range(width):
            roots[step, a, a] = 1.0
            means[step, width + a] = means[step - 1, 2 * width + carried[a]] if step else mean[a]
            for b in range(width):
                roots[step, width + a, b] = roots[step - 1, 2 * width + carried[a], b] if step else root[a, b]
        for member in range(size):
            row, own = 2 * width + member, width + member
            means[step, row], roots[step, row, own] = lines[step, member, -2], lines[step, member, -1]
            for parent in range(own):
                slope = lines[step, member, parent]
                if slope != 0:
                    means[step, row] += slope * means[step, width + parent]
                    for noise in range(own):
                        roots[step, row, noise] += slope * roots[step, width + parent, noise]
            value = values[step, member]
            if np.isnan(value):
                continue
            _fold(roots, step, row, own, 0, own)
            error, spread = value - means[step, row], roots[step, row, own]
            if spread != 0:
                increments[step] -= 0.5 * (error / spread) ** 2 + np.log(spread) + _LOG_ROOT_TWO_PI
                for other in range(row + 1):
                    means[step, other] += roots[step, other, own] * (error / spread)
                    roots[step, other, own] = 0.0
            elif not abs(error) <= 1e-9 * max(abs(value), 1.0):
                increments[step] = -np.inf
            means[step, row] = value
        for a in range(width):
            _fold(roots, step, 2 * width + carried[a], a, a + 1, width + size)
    return increments, means, roots


@compiled
def kalman_backward(
    means: np.ndarray, roots: np.ndarray, mean: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return smoothed `means` and `roots`, given the posterior of the noises that the last step hands on.

    Nothing is inverted or subtracted, so a vague start or a variable with no noise loses no digits.
    """
    means, roots, mean, root, width = means.copy(), roots.copy(), mean.copy(), root.copy(), len(mean)
    loadings = np.empty(width)
    for step in range(len(means) - 1, -1, -1):
        for row in range(means.shape[1]):
            for a in range(width):
                loadings[a], roots[step, row, a] = roots[step, row, a], 0.0
            for a in range(width):
                means[step, row] += loadings[a] * mean[a]
                for b in range(width):
                    roots[step, row, b] += loadings[a] * root[a, b]
        for a in range(width):
            _fold(roots, step, a, a, a + 1, roots.shape[2])
            mean[a] = means[step, a]
            for b in range(width):
                root[a, b] = roots[step, a, b]
    return means, roots
