"""Four general density estimators. Each takes (row, column) arrays to fit and to score, and returns log densities."""

import numpy as np
import pyvinecopulib
from scipy import stats
from sklearn.mixture import GaussianMixture

SIZES, RIDGES = (1, 2, 3, 5, 8, 12), (1e-5, 1e-3, 1e-2, 0.05)


def _standardised(estimator):
    def in_own_units(train, test):
        centre, unit = train.mean(axis=0), train.std(axis=0)
        return estimator((train - centre) / unit, (test - centre) / unit) - np.log(unit).sum()

    return in_own_units


@_standardised
def gaussian(train, test):
    return GaussianMixture(reg_covar=1e-9).fit(train).score_samples(test)


@_standardised
def mixture(train, test):
    """Full covariances, with the size and the ridge that best predict the last fifth of the rows."""
    fitted, checked = np.split(train, [int(0.8 * len(train))])
    scores = {
        (size, ridge): GaussianMixture(size, reg_covar=ridge, random_state=0)
        .fit(fitted[:4000])
        .score(checked)
        for size in SIZES
        for ridge in RIDGES
        if 20 * size < len(fitted)
    }
    size, ridge = max(scores, key=scores.get)
    return GaussianMixture(size, reg_covar=ridge, random_state=0).fit(train).score_samples(test)


def _margin(values):
    """Return a column's distribution: the Gaussian mixture of best BIC, with a hundredth in long tails."""
    centre, unit = np.median(values), values.std()
    z = (values[:5000, None] - centre) / unit
    fits = [GaussianMixture(size, reg_covar=1e-4, random_state=0).fit(z) for size in range(1, 7)]
    best = min(fits, key=lambda fit: fit.bic(z))
    parts = [
        stats.norm(centre + unit * m, unit * v**0.5) for m, v in zip(best.means_.flat, best.covariances_.flat)
    ]
    return [*parts, stats.t(3, centre, 2 * unit)], [*0.99 * best.weights_, 0.01]


def _on_uniforms(copula):
    def with_margins(train, test):
        margins = [_margin(column) for column in train.T]

        def each(method, rows):
            found = [
                sum(weight * getattr(part, method)(column) for part, weight in zip(*margin))
                for margin, column in zip(margins, rows.T)
            ]
            return np.transpose(found)

        fitted, scored = (each("cdf", rows).clip(1e-10, 1 - 1e-10) for rows in (train, test))
        return copula(fitted, scored) + np.log(each("pdf", test)).sum(axis=1)

    return with_margins


@_on_uniforms
def copula_mixture(train, test):
    scores = stats.norm.ppf(test)
    return mixture(stats.norm.ppf(train), scores) - stats.norm.logpdf(scores).sum(axis=1)


@_on_uniforms
def vine(train, test):
    names = ["indep", "gaussian", "student", "clayton", "gumbel", "frank", "tll"]
    controls = pyvinecopulib.FitControlsVinecop(
        family_set=[getattr(pyvinecopulib, name) for name in names],
        parametric_method="itau",
        selection_criterion="bic",
    )
    fit = pyvinecopulib.Vinecop.from_data(np.asfortranarray(train), controls=controls)
    return np.log(fit.pdf(np.asfortranarray(test)).clip(1e-300))


PEERS = {peer: globals()[peer] for peer in ("gaussian", "mixture", "copula_mixture", "vine")}
