"""The conditional Gaussian: a linear regression for each combination of the discrete parents."""

from dataclasses import dataclass

import numpy as np

from ...bases import ROUNDING_SD
from ...cpds import LOG_ROOT_TWO_PI
from .additive import MIN_SPREAD, ridge, unproven_variance
from .features import TREND_REACH, Standardised, linear_scale, one_hot
from .pilot import normal_masses
from .sample import Inputs, Sample

# The least rows' worth of the pooled fit in a combination: it only keeps collinear parents solvable.
_LEAST_LEAN = 1e-9
# Up to this many combinations, a product of matrices for each is quicker than a pass for each pair of columns.
_FEW_COMBINATIONS = 2
# Caps the mean leverage, so that as many effects as rows still leave a finite variance.
_MAX_LEVERAGE = 0.9


class LinearForm:
    """The standard units of a family, in which sums of products of its columns are all that a fit needs.

    Parameters
    ----------
    sample : Sample
    resolution : float
        The child's rounding, which bounds its variance from below.
    least_spread : float
        Another such bound, as a share of the child's spread.
    """

    def __init__(self, sample: Sample, resolution: float, least_spread: float = MIN_SPREAD) -> None:
        self.trend, self.scale = Standardised.linear(sample), linear_scale(sample.x, sample.weights)
        self.sizes = sample.inputs.sizes
        self.least_sd = max(resolution * ROUNDING_SD, least_spread * self.scale.width)

    def features(self, inputs: Inputs) -> np.ndarray:
        """Return a row of ones and then the continuous parents."""
        return np.concatenate([np.ones((1, inputs.rows)), self.trend(inputs, TREND_REACH)])

    def columns(self, sample: Sample) -> np.ndarray:
        """Return the `features` and then the child."""
        return np.concatenate([self.features(sample.inputs), self.scale(sample.x)[None]])

    def fit(self, sums: np.ndarray) -> "ConditionalGaussian":
        """Fit to weighted (combination, column, column) `sums` of products.

        It is maximum likelihood, except that a combination with few rows leans on the regression of all rows.
        """
        gram, moment, rows = sums[:, :-1, :-1], sums[:, :-1, -1], sums[:, 0, 0]
        # Rows' worth of the pooled fit: one for an empty combination, and soon next to none.
        lean = np.maximum(np.exp(-((rows / (moment.shape[1] + 2)) ** 2)), _LEAST_LEAN)
        coefs, variance = _pooled(sums, self.sizes) if lean.max() > _LEAST_LEAN else (0.0 * moment, 0.0)
        penalised = gram + lean[:, None, None] * np.eye(moment.shape[1])
        coefs = np.linalg.solve(penalised, (moment + lean[:, None] * coefs)[..., None])[..., 0]
        sds = self.scale.width * np.sqrt((_squared_errors(sums, coefs) + lean * variance) / (rows + lean))
        return ConditionalGaussian(self, coefs, np.maximum(sds, self.least_sd), rows + lean)


def _errors(coefs: np.ndarray) -> np.ndarray:
    """Return the (combination, column) coefficients of the residual."""
    return np.concatenate([-coefs, np.ones((len(coefs), 1))], axis=1)


def _squared_errors(sums: np.ndarray, coefs: np.ndarray) -> np.ndarray:
    errors = _errors(coefs)
    return np.maximum(np.einsum("ci,cij,cj->c", errors, sums, errors), 0.0)


def _pooled(sums: np.ndarray, sizes: tuple[int, ...]) -> tuple[np.ndarray, float]:
    """Return each combination's coefficients when states only shift the mean, and the variance about that."""
    codes = np.unravel_index(np.arange(len(sums)), sizes) if sizes else ()
    shifts = np.concatenate([np.empty((0, len(sums))), *map(one_hot, codes, sizes)])
    total, crossed, rows = sums.sum(axis=0), shifts @ sums[:, 0], sums[:, 0, 0]
    gram = np.block([[total[:-1, :-1], crossed[:, :-1].T], [crossed[:, :-1], (shifts * rows) @ shifts.T]])
    moment, size, variance = np.append(total[:-1, -1], crossed[:, -1]), len(total) - 1, 1.0
    unproven = unproven_variance(rows.sum(), size) * (total[-1, -1] > 0)
    for _ in range(3):
        # Each effect is thought about as large as the child's own spread.
        fit = ridge(gram, moment, np.where(np.arange(len(moment)), max(variance, MIN_SPREAD**2), 1e-6))
        coefs = np.tile(fit.coefs[:size], (len(sums), 1))
        coefs[:, 0] += fit.coefs[size:] @ shifts
        leverage = min(np.vdot(fit.covariance, gram) / rows.sum(), _MAX_LEVERAGE)
        variance = _squared_errors(sums, coefs).sum() / rows.sum() / (1 - leverage) ** 2 + unproven
    return coefs, variance


@dataclass(frozen=True)
class ConditionalGaussian:
    """A line and a spread for each combination of the discrete parents.

    Attributes
    ----------
    form : LinearForm
    coefs : ndarray, (combination, feature)
        In standard units.
    sds, rows : ndarray, (combination,)
        The standard deviation in the child's own units, and the weight that it rests on.
    """

    form: LinearForm
    coefs: np.ndarray
    sds: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, sample: Sample, resolution: float, least_spread: float = MIN_SPREAD) -> "ConditionalGaussian":
        """Fit one to a sample."""
        form, (combination, count) = (
            LinearForm(sample, resolution, least_spread),
            sample.inputs.configurations,
        )
        columns = form.columns(sample)
        sums, weighted = np.empty((count, len(columns), len(columns))), columns * sample.weights
        if count > _FEW_COMBINATIONS:
            first, second = np.triu_indices(len(columns))
            products = [
                np.bincount(combination, weighted[i] * columns[j], count) for i, j in zip(first, second)
            ]
            sums[:, first, second] = sums[:, second, first] = np.transpose(products)
        else:
            sums[:] = [(weighted * (combination == at)) @ columns.T for at in range(count)]
        return form.fit(sums)

    def locate(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation at each row."""
        combination, scale = inputs.configurations[0], self.form.scale
        mean = np.einsum("ij,ji->i", self.coefs[combination], self.form.features(inputs))
        return scale.centre + scale.width * mean, self.sds[combination]

    def lines(self, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each combination's mean at its (parent, combination) `origins`, and slopes of that shape."""
        trend, scale = self.form.trend, self.form.scale
        centres, widths = np.array([parent[:2] for parent in trend.scales]).reshape(-1, 2).T[:, :, None]
        slopes = scale.width * self.coefs[:, 1:].T / (widths * trend.sd)
        rises = slopes * (origins - centres - widths * trend.mean)
        return scale.centre + scale.width * self.coefs[:, 0] + rises.sum(axis=0), slopes

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        mean, sd = self.locate(inputs)
        return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - LOG_ROOT_TWO_PI

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        mean, sd = self.locate(inputs)
        return normal_masses(edges, np.ones((1, inputs.rows)), mean[None], sd[None])
