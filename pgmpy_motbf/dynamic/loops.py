"""The recursions in time, which cannot be vectorised. Importing this loads numba, so it is imported only when used.

The finite ones work on flat arrays. Row t + 1 of a `layout` is that of step t, and row 0 that of the step before.
It holds where the step's values start, how many states it has, where its (source, state) matrix starts, and how
many sources that has. Consecutive states of the step before, which differ in nothing that matters now, make one
source. Arrays are copied by plain loops, which numba compiles several times as fast as slices.
"""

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
def lay_out(kinds: np.ndarray, table: np.ndarray, before: int) -> np.ndarray:
    """Return the layout of steps of these `kinds`, each of which has its first row in `table` and a matrix's stride."""
    layout, cursors = np.zeros((len(kinds) + 1, 4), np.int64), table.copy()
    layout[0, 1] = before
    for step, kind in enumerate(kinds):
        for column in range(4):
            layout[step + 1, column] = cursors[kind, column]
        cursors[kind, 0] += cursors[kind, 1]
        cursors[kind, 2] += cursors[kind, 4]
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
def _merge(
    logs: np.ndarray, at: int, inner: int, count: int, merged: np.ndarray, merged_logs: np.ndarray
) -> None:
    """Write the probabilities of `count` sources of `inner` states each, and their logs."""
    nothing = np.zeros(1)
    for i in range(count):
        merged_logs[i] = _log_sum(logs, at + i * inner, nothing, 0, 0, inner)
        merged[i] = np.exp(merged_logs[i])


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
    increments = np.full(len(layout) - 1, -np.inf)
    predicted, filtered, logs = np.zeros(len(emissions)), np.zeros(len(emissions)), np.zeros(len(emissions))
    source, source_logs = np.empty(layout[:, 3].max()), np.empty(layout[:, 3].max())
    for i in range(len(before)):
        logs[i], filtered[i] = before[i], np.exp(before[i])
    for step in range(len(increments)):
        last, last_size = layout[step, 0], layout[step, 1]
        # Told that a place is not negative, the compiler uses vector instructions.
        at, size = max(layout[step + 1, 0], 0), layout[step + 1, 1]
        place, sources = layout[step + 1, 2], layout[step + 1, 3]
        if last_size == sources:
            for i in range(sources):
                source[i], source_logs[i] = filtered[last + i], logs[last + i]
        else:
            _merge(logs, last, last_size // sources, sources, source, source_logs)
        for i in range(sources):
            weight, row = source[i], max(place + i * size, 0)
            if weight > LEAST:
                for j in range(size):
                    predicted[at + j] += weight * matrices[row + j]
        top = -np.inf
        for j in range(size):
            if predicted[at + j] > _DOUBTFUL:
                logs[at + j] = emissions[at + j] + np.log(predicted[at + j])
            else:
                logs[at + j] = emissions[at + j] + _log_sum(
                    source_logs, 0, log_matrices, place + j, size, sources
                )
            top = max(top, logs[at + j])
        if not np.isfinite(top):
            break
        total = 0.0
        for j in range(size):
            gap = logs[at + j] - top
            filtered[at + j] = 1.0 if gap == 0 else np.exp(gap) if gap > -700 else 0.0
            total += filtered[at + j]
        increments[step] = top + np.log(total)
        for j in range(size):
            filtered[at + j] /= total
            logs[at + j] -= increments[step]
    return increments, predicted, filtered, logs


@compiled
def backward(
    layout: np.ndarray,
    log_matrices: np.ndarray,
    matrices: np.ndarray,
    emissions: np.ndarray,
    found: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    after: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the smoothed probabilities, given what `forward` `found` and those of the last step.

    Also return the expected number of moves through each entry of the matrices.
    """
    increments, predicted, filtered, logs = found
    smoothed, moves = np.zeros(len(emissions)), np.zeros(len(matrices))
    source, source_logs = np.empty(layout[:, 3].max()), np.empty(layout[:, 3].max())
    shares, ratios = np.empty(len(source)), np.empty(layout[:, 1].max())
    for j in range(len(after)):
        smoothed[layout[-1, 0] + j] = after[j]
    for step in range(len(increments) - 1, -1, -1):
        last, last_size = layout[step, 0], layout[step, 1]
        at, size, place, sources = (
            layout[step + 1, 0],
            layout[step + 1, 1],
            layout[step + 1, 2],
            layout[step + 1, 3],
        )
        inner = 1 if last_size == sources else last_size // sources
        if inner == 1:
            for i in range(sources):
                source[i], source_logs[i] = filtered[last + i], logs[last + i]
        else:
            _merge(logs, last, inner, sources, source, source_logs)
        for i in range(sources):
            shares[i] = 0.0
        for j in range(size):
            ratios[j] = 0.0
            if smoothed[at + j] > LEAST and predicted[at + j] > _DOUBTFUL:
                ratios[j] = smoothed[at + j] / predicted[at + j]
            elif smoothed[at + j] > LEAST:
                log_predicted = logs[at + j] - emissions[at + j] + increments[step]
                for i in range(sources):
                    gap = source_logs[i] + log_matrices[place + i * size + j] - log_predicted
                    if gap > -_NEGLIGIBLE:
                        move = smoothed[at + j] * np.exp(gap)
                        moves[place + i * size + j] += move
                        shares[i] += move
        for i in range(sources):
            weight, row, share = source[i], max(place + i * size, 0), shares[i]
            if weight > LEAST:
                for j in range(size):
                    move = weight * matrices[row + j] * ratios[j]
                    moves[row + j] += move
                    share += move
            if inner == 1:
                smoothed[last + i] = share
            elif share > 0:
                for k in range(last + i * inner, last + (i + 1) * inner):
                    smoothed[k] = share * np.exp(logs[k] - source_logs[i])
    return smoothed, moves


@compiled
def viterbi(
    layout: np.ndarray, log_matrices: np.ndarray, emissions: np.ndarray, before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the best path to each state, and the state of the step before on that path."""
    best, origins = np.empty(len(emissions)), np.zeros(len(emissions), np.int32)
    for i in range(len(before)):
        best[i] = before[i]
    for step in range(len(layout) - 1):
        last, last_size = layout[step, 0], layout[step, 1]
        at, size, place, sources = (
            layout[step + 1, 0],
            layout[step + 1, 1],
            layout[step + 1, 2],
            layout[step + 1, 3],
        )
        inner = 1 if last_size == sources else last_size // sources
        for j in range(size):
            best[at + j] = -np.inf
        for i in range(sources):
            origin = i * inner
            for k in range(origin + 1, origin + inner):
                origin = k if best[last + k] > best[last + origin] else origin
            for j in range(size):
                score = best[last + origin] + log_matrices[place + i * size + j] + emissions[at + j]
                better = score > best[at + j]
                best[at + j] = score if better else best[at + j]
                origins[at + j] = origin if better else origins[at + j]
    return best[layout[-1, 0] : layout[-1, 0] + layout[-1, 1]].copy(), origins


@compiled
def trace_back(places: np.ndarray, origins: np.ndarray, state: int) -> np.ndarray:
    """Return the state of each row of a layout, whose `places` are given, on the best path to the last `state`."""
    path = np.full(len(places), state)
    for row in range(len(places) - 1, 0, -1):
        path[row - 1] = origins[places[row] + path[row]]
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
