"""The conditional Gaussian: a linear regression for each combination of the discrete parents."""

import numpy as np

from .features import Design, Standardised
from .pilot import LOG_ROOT_TWO_PI, normal_masses
from .regression import MIN_SPREAD, Regression
from .sample import Inputs, Sample
from .scales import candidate_scales


def plain_regression(sample: Sample) -> Regression:
    """Return the linear regression on all parents, in their own units and with one variance."""
    linear = [candidate_scales(z[:50], sample.weights[:50])[0] for z in sample.inputs.numbers]
    return Regression(
        sample, candidate_scales(sample.x, sample.weights)[0], Design(Standardised(sample, linear))
    )


class ConditionalGaussian:
    """Maximum likelihood, except that a combination with few rows leans on the regression of all rows.

    Parameters
    ----------
    sample : Sample
    resolution : float
        The child's rounding, which bounds its variance from below.
    """

    def __init__(self, sample: Sample, resolution: float) -> None:
        self.pooled = plain_regression(sample)
        self.unit = self.pooled.scale.width * self.pooled.unit * np.exp(self.pooled.log_sd)
        combination, count = sample.inputs.configurations
        features, y = self._features(sample.inputs), (sample.x - self._pooled_mean(sample.inputs)) / self.unit
        columns = np.vstack([features, y])
        sums = np.array(
            [[np.bincount(combination, sample.weights * a * b, count) for a in columns] for b in columns]
        ).T
        gram, moment, rows = sums[:, :-1, :-1], sums[:, :-1, -1], sums[:, 0, 0]
        # Rows' worth of the pooled fit: one for an empty combination, and soon next to none.
        lean = np.maximum(np.exp(-((rows / (len(features) + 2)) ** 2)), 1e-9)
        self.coefs = np.linalg.solve(gram + lean[:, None, None] * np.eye(len(features)), moment[..., None])[
            ..., 0
        ]
        errors = y - np.einsum("ij,ji->i", self.coefs[combination], features)
        variances = (np.bincount(combination, sample.weights * errors**2, count) + lean) / (rows + lean)
        self.rows = rows + lean
        floor = max(resolution / 12**0.5, MIN_SPREAD * self.pooled.scale.width)
        self.sds = np.maximum(self.unit * np.sqrt(variances), floor)

    def _pooled_mean(self, inputs: Inputs) -> np.ndarray:
        return self.pooled.scale.centre + self.pooled.scale.width * self.pooled.locate(inputs)[0]

    def _features(self, inputs: Inputs) -> np.ndarray:
        return np.concatenate(self.pooled.design.groups(inputs)[:2])

    def locate(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation at each row."""
        combination = inputs.configurations[0]
        own = np.einsum("ij,ji->i", self.coefs[combination], self._features(inputs))
        return self._pooled_mean(inputs) + self.unit * own, self.sds[combination]

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        mean, sd = self.locate(inputs)
        return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - LOG_ROOT_TWO_PI

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        mean, sd = self.locate(inputs)
        return normal_masses(edges, np.ones((1, inputs.rows)), mean[None], sd[None])
