"""Three semirings: sum-product on plain numbers, sum-product on logs, and max-product on logs."""

import numpy as np

# Below this a shifted sum of products may have lost terms that matter, and is redone term by term.
_UNDERFLOWED = 1e-280
# Products that are worked out at once, which stay in cache.
_BLOCK_ENTRIES = 100_000
# Products up to which adding them one by one takes less time than shifting them to use a matrix product.
_FEW = 400


class Arithmetic:
    """Arithmetic on plain numbers."""

    zero, one = 0.0, 1.0
    add: np.ufunc = np.add
    multiply: np.ufunc = np.multiply

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Turn plain numbers into this arithmetic's."""
        return values

    def total(self, values: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
        """Sum over some axes."""
        return values.sum(axis=axis)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Multiply stacks of matrices."""
        return left @ right


def _peak(logs: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    peak = logs.max(axis=axis, keepdims=True)
    return np.where(peak > -np.inf, peak, 0.0)


class Logarithmic(Arithmetic):
    """Arithmetic on logs, entry by entry, so that no product is too long."""

    zero, one = -np.inf, 0.0
    add: np.ufunc = np.logaddexp
    multiply = np.add

    def encode(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, 0.0))

    def total(self, values: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
        peak = _peak(values, axis)
        return np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if left.size * right.shape[2] <= _FEW:
            return self.add.reduce(left[..., None] + right[:, None], axis=2)
        left_peak, right_peak = _peak(left, 2), _peak(right, 1)
        shifted = np.exp(left - left_peak) @ np.exp(right - right_peak)
        result = np.log(shifted) + left_peak + right_peak
        lost = shifted < _UNDERFLOWED
        if lost.any():
            lost &= np.isfinite(left).astype(np.float32) @ np.isfinite(right).astype(np.float32) > 0
            entries = np.argwhere(lost)
            for part in np.array_split(entries, 1 + len(entries) * left.shape[2] // _BLOCK_ENTRIES):
                stack, row, column = part.T
                result[stack, row, column] = self.total(left[stack, row] + right[stack, :, column], (1,))
        return result


class Maximal(Logarithmic):
    """Arithmetic on logs that takes the largest term in place of the sum."""

    add = np.maximum

    def total(self, values: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
        return values.max(axis=axis)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        # NumPy is quick only along a last axis that is long, so the longest goes there.
        (stack, rows, inner), columns = left.shape, right.shape[2]
        if rows > columns:
            return self.matmul(right.swapaxes(1, 2), left.swapaxes(1, 2)).swapaxes(1, 2)
        best, step = np.empty((stack, rows, columns)), max(1, _BLOCK_ENTRIES // right.size)
        right = np.ascontiguousarray(right.swapaxes(1, 2) if inner > columns else right)[:, None]
        for start in range(0, rows, step):
            part = left[:, start : start + step]
            sums, axis = (part[:, :, None] + right, 3) if inner > columns else (part[..., None] + right, 2)
            sums.max(axis=axis, out=best[:, start : start + step])
        return best


LINEAR, LOGARITHMIC, MAXIMAL = Arithmetic(), Logarithmic(), Maximal()
