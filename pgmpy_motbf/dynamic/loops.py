"""The recursions in time, which cannot be vectorised. Importing this loads numba, so it is imported only when used.

The finite ones work on flat arrays, since the number of states differs from step to step. `patterns` gives each step a
row of `layout`, whose last row is for the step before the first. A row has six entries. The (state, step) values of
its steps `start` at the first; the next two are their `size` and `pitch`, the numbers of states and of steps. Its
first (source, state) matrix is at `place`, and has so many `sources`; the next is `stride` further, which may be zero.
A source is a run of states of the step before, which differ in nothing that matters now.

Arrays are copied by plain loops, which numba compiles several times as fast as slices.
"""

from typing import Any

import numpy as np
from numba import njit

TINY = 1e-150
"""Products of two probabilities above this are normal floats, which are quick. Smaller ones count as zero."""
# A sum below this may have lost terms in that way, and is worked out again in logs.
_UNDERFLOW = 1e-130
# A term this many nats under the largest adds nothing to a sum; one this many under is no normal float.
_NEGLIGIBLE, _DENORMAL = 36.0, 700.0
# An observed formula may differ from its value by this much, relative to its size.
_ROUNDING = 1e-9
_LOG_ROOT_TWO_PI = 0.9189385332046727

compiled = njit(cache=True, error_model="numpy")
inlined = njit(cache=True, error_model="numpy", inline="always")


@inlined
def _locate(layout: np.ndarray, pattern: Any, rank: Any) -> tuple[int, int, int, int, int]:
    """Return the start, size, pitch, place and sources of the step that has this `rank` in its pattern."""
    place = layout[pattern, 3] + rank * layout[pattern, 5]
    return layout[pattern, 0] + rank, layout[pattern, 1], layout[pattern, 2], place, layout[pattern, 4]


@inlined
def _log_dot(logs: np.ndarray, at: int, matrices: np.ndarray, place: int, stride: int, count: int) -> float:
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
def _merge(belief: np.ndarray, logs: np.ndarray, run: int, sources: int) -> None:
    """Replace the probabilities of states, and their logs, with those of sources of `run` states each."""
    zero = np.zeros(1)
    for i in range(sources):
        logs[i] = _log_dot(logs, i * run, zero, 0, 0, run)
        belief[i] = np.exp(logs[i])


@compiled
def forward(
    patterns: np.ndarray, layout: np.ndarray, arrays: tuple[np.ndarray, ...], before: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Filter: predicted = last filtered @ matrix, and filtered = predicted * emission / likelihood.

    `arrays` holds the log emissions, the log matrices and the matrices; `before` is a log belief. Return each step's
    log-likelihood, which is minus infinity from an impossible step on; predicted; filtered; and its logs.
    """
    emissions, log_matrices, matrices = arrays
    log_likelihoods, ranks = np.full(len(patterns), -np.inf), np.zeros(len(layout), np.int64)
    predicted, filtered, logs = np.zeros(len(emissions)), np.zeros(len(emissions)), np.zeros(len(emissions))
    most, last_size = layout[:, 1].max(), len(before)
    belief, log_belief, sums = np.empty(most), np.empty(most), np.empty(most)
    for i in range(len(before)):
        logs[i] = log_belief[i] = before[i]
        filtered[i] = belief[i] = np.exp(before[i])
    for step, pattern in enumerate(patterns):
        start, size, pitch, place, sources = _locate(layout, pattern, ranks[pattern])
        ranks[pattern] += 1
        if last_size != sources:
            _merge(belief, log_belief, last_size // sources, sources)
        for j in range(size):
            sums[j] = 0.0
        for i in range(sources):
            # Told that a place is not negative, the compiler uses vector instructions.
            weight, row = belief[i], max(place + i * size, 0)
            if weight > TINY:
                for j in range(size):
                    sums[j] += weight * matrices[row + j]
        top, total, last_size = -np.inf, 0.0, size
        for j in range(size):
            predicted[start + j * pitch], emission = sums[j], emissions[start + j * pitch]
            if sums[j] > _UNDERFLOW:
                prior = np.log(sums[j])
            else:
                prior = _log_dot(log_belief, 0, log_matrices, place + j, size, sources)
            # An invalid parameter gives NaN, which is as impossible as it is in a static network.
            sums[j] = prior + emission if emission > -np.inf else -np.inf
            top = max(top, sums[j])
        if not np.isfinite(top):
            break
        for j in range(size):
            gap = sums[j] - top
            belief[j] = 1.0 if gap == 0 else np.exp(gap) if gap > -_DENORMAL else 0.0
            total += belief[j]
        log_likelihoods[step] = top + np.log(total)
        for j in range(size):
            filtered[start + j * pitch] = belief[j] = belief[j] / total
            logs[start + j * pitch] = log_belief[j] = sums[j] - log_likelihoods[step]
    return log_likelihoods, predicted, filtered, logs


@compiled
def backward(
    patterns: np.ndarray, layout: np.ndarray, arrays: tuple[np.ndarray, ...], smoothed: np.ndarray
) -> np.ndarray:
    """Smooth: P(source i, state j) = filtered[i] * matrix[i, j] * smoothed[j] / predicted[j].

    `arrays` holds those that `forward` takes and then those that it gives. Fill in `smoothed` from its last step, and
    return the expected number of transitions through each entry of the matrices.
    """
    emissions, log_matrices, matrices, log_likelihoods, predicted, filtered, logs = arrays
    transitions, ranks, most = np.zeros(len(matrices)), layout[:, 2].copy(), layout[:, 1].max()
    belief, log_belief, ratios, sums = np.empty(most), np.empty(most), np.empty(most), np.empty(most)
    for step in range(len(patterns) - 1, -1, -1):
        pattern, previous = patterns[step], patterns[step - 1] if step else len(layout) - 1
        ranks[pattern] -= 1
        start, size, pitch, place, sources = _locate(layout, pattern, ranks[pattern])
        last, last_size, last_pitch, _, _ = _locate(layout, previous, ranks[previous] - 1)
        for i in range(last_size):
            belief[i], log_belief[i] = filtered[last + i * last_pitch], logs[last + i * last_pitch]
            sums[i] = 0.0
        if last_size != sources:
            _merge(belief, log_belief, last_size // sources, sources)
        for j in range(size):
            here, ratios[j] = start + j * pitch, 0.0
            if smoothed[here] > TINY and predicted[here] > _UNDERFLOW:
                ratios[j] = smoothed[here] / predicted[here]
            elif smoothed[here] > TINY:
                log_predicted = logs[here] - emissions[here] + log_likelihoods[step]
                for i in range(sources):
                    gap = log_belief[i] + log_matrices[place + i * size + j] - log_predicted
                    if gap > -_NEGLIGIBLE:
                        transitions[place + i * size + j] += smoothed[here] * np.exp(gap)
                        sums[i] += smoothed[here] * np.exp(gap)
        for i in range(sources):
            weight, row, total = belief[i], max(place + i * size, 0), sums[i]
            if weight > TINY:
                for j in range(size):
                    joint = weight * matrices[row + j] * ratios[j]
                    transitions[row + j] += joint
                    total += joint
            if last_size == sources:
                smoothed[last + i * last_pitch] = total
            elif total > 0:
                for k in range(i * (last_size // sources), (i + 1) * (last_size // sources)):
                    state = last + k * last_pitch
                    smoothed[state] = total * np.exp(logs[state] - log_belief[i])
    return transitions


@compiled
def viterbi(
    patterns: np.ndarray, layout: np.ndarray, arrays: tuple[np.ndarray, ...], before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the best path to each last state; and, step by step, the best state before each state."""
    emissions, log_matrices = arrays
    origins, ranks = np.empty(len(emissions), np.uint32), np.zeros(len(layout), np.int64)
    most, last_size, cursor = max(layout[:, 1].max(), len(before)), len(before), np.uint64(0)
    best, following = np.empty(most), np.empty(most)
    for i in range(len(before)):
        following[i] = before[i]
    for pattern in patterns:
        start, size, pitch, place, sources = _locate(layout, pattern, ranks[pattern])
        ranks[pattern] += 1
        run = 1 if last_size == sources else last_size // sources
        for i in range(last_size):
            best[i] = following[i]
        for j in range(size):
            # Unsigned positions spare a check for negative ones.
            top, origin = -np.inf, 0
            for i in range(last_size):
                score = best[i] + log_matrices[np.uint64(place + (i if run == 1 else i // run) * size + j)]
                origin = i if score > top else origin
                top = score if score > top else top
            emission = emissions[np.uint64(start + j * pitch)]
            following[j], origins[cursor] = top + (emission if emission > -np.inf else -np.inf), origin
            cursor += np.uint64(1)
        last_size = size
    return following[:last_size].copy(), origins[: np.int64(cursor)]


@compiled
def trace_back(patterns: np.ndarray, layout: np.ndarray, origins: np.ndarray, state: int) -> np.ndarray:
    """Return the states on the best path to the last `state`, from that of the step before the first."""
    path, cursor = np.empty(len(patterns) + 1, np.int32), len(origins)
    for step in range(len(patterns), 0, -1):
        path[step], cursor = state, cursor - layout[patterns[step - 1], 1]
        state = int(origins[np.uint64(cursor + state)])
    path[0] = state
    return path


@compiled
def _rotate(roots: np.ndarray, step: int, row: int, into: int, start: int, stop: int) -> None:
    """Apply Givens rotations to the noises, which move a `row`'s loadings from `start` to `stop` `into` one."""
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
    coefs: np.ndarray, values: np.ndarray, carried: np.ndarray, mean: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Filter in square-root form: each variable is a mean plus loadings on independent standard noises.

    `coefs` has axes (step, member, coefficient): slopes in the `carried` members of the step before and in all of
    this one, then the intercept and the noise. `values` has axes (step, member). Return the log-likelihoods,
    the (step, variable) means and the (step, variable, noise) loadings. The variables are the noises that the
    step before handed on, its carried members, and the members. Only the first noises bear on later steps.
    """
    (count, size), width = values.shape, len(carried)
    log_likelihoods, means = np.zeros(count), np.zeros((count, 2 * width + size))
    roots = np.zeros((count, 2 * width + size, width + size))
    for step in range(count):
        for a in range(width):
            roots[step, a, a] = 1.0
            means[step, width + a] = means[step - 1, 2 * width + carried[a]] if step else mean[a]
            for b in range(width):
                roots[step, width + a, b] = roots[step - 1, 2 * width + carried[a], b] if step else root[a, b]
        for member in range(size):
            # Predict the member from its parents, with a new noise.
            row, new = 2 * width + member, width + member
            means[step, row], roots[step, row, new] = coefs[step, member, -2], coefs[step, member, -1]
            for parent in range(new):
                slope = coefs[step, member, parent]
                if slope != 0:
                    means[step, row] += slope * means[step, width + parent]
                    for noise in range(new):
                        roots[step, row, noise] += slope * roots[step, width + parent, noise]
            value = values[step, member]
            if np.isnan(value):
                continue
            # Once it loads on that noise alone, observing it fixes the noise.
            _rotate(roots, step, row, new, 0, new)
            error, sd = value - means[step, row], roots[step, row, new]
            if sd != 0:
                log_likelihoods[step] -= 0.5 * (error / sd) ** 2 + np.log(sd) + _LOG_ROOT_TWO_PI
                for other in range(row + 1):
                    means[step, other] += roots[step, other, new] * (error / sd)
                    roots[step, other, new] = 0.0
            elif not abs(error) <= _ROUNDING * max(abs(value), 1.0):
                log_likelihoods[step] = -np.inf
            means[step, row] = value
        for a in range(width):
            _rotate(roots, step, 2 * width + carried[a], a, a + 1, width + size)
    return log_likelihoods, means, roots


@compiled
def kalman_backward(
    means: np.ndarray, roots: np.ndarray, mean: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth `means` and `roots` in place, given the `mean` and `root` of the noises that the last step hands on.

    Return those of the noises that the first step got. Nothing is inverted or subtracted, so a vague start or a
    variable with no noise loses no digits.
    """
    mean, root, width, loadings = mean.copy(), root.copy(), len(mean), np.empty(len(mean))
    for step in range(len(means) - 1, -1, -1):
        for row in range(means.shape[1]):
            for a in range(width):
                loadings[a], roots[step, row, a] = roots[step, row, a], 0.0
            for a in range(width):
                means[step, row] += loadings[a] * mean[a]
                for b in range(width):
                    roots[step, row, b] += loadings[a] * root[a, b]
        for a in range(width):
            _rotate(roots, step, a, a, a + 1, roots.shape[2])
            mean[a] = means[step, a]
            for b in range(width):
                root[a, b] = roots[step, a, b]
    return mean, root
