"""Sparse Bayesian regression on a dictionary (Tipping 2001): the evidence shrinks, drops and adds terms."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import lapack

from ...cpds.additive import MAX_FACTORS, Reading
from .dictionary import CENTRED, FALLING, RISING, Dictionary, Product, Shape

# Degrees of freedom that a group must earn, so that noise is not fitted, and those below which it is dropped.
_UNEARNED, _IDLE = 0.4, 0.08
# An edge is not selected away: the prior on an effect of up to so many terms is worth this share of the rows for each
# main effect that the fit has.
_SMALL_EFFECT, _SHRINKING = 4, 2.0
# Products whose gain is worked out exactly in one round, and the terms that are multiplied by every ramp.
_SHORTLIST, _BASES = 24, 40
# The terms that one round may add.
_NEW_TERMS = 8
# The degrees of freedom of a t prior on main effects, by which they are drawn to a common size.
_EFFECT_DEGREES = 4.0
# Against a main effect's first precision: an intercept is all but free, and an optional ramp starts small.
_OF_INTERCEPT, _OF_OPTIONAL = 1e-4, 10.0


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse of a positive definite matrix, whatever the scales of its rows."""
    scales = matrix.diagonal() ** -0.5
    scaled = matrix * scales * scales[:, None]
    scaled.flat[:: len(scaled) + 1] += 1e-13 * len(scaled)
    root = lapack.dtrtri(lapack.dpotrf(scaled, lower=True)[0], lower=True)[0] * scales
    return root.T @ root


@dataclass(eq=False)
class SparseFit:
    """Terms of a dictionary with Gaussian priors, and the posterior of their coefficients.

    Attributes
    ----------
    dictionary : Dictionary
    products : list of Product
    features : ndarray, (term, row)
    groups : ndarray of int, (term,)
        Terms of a group share one precision. Group 0 is the intercept, and those up to `sure` are never dropped.
    sure : int
    precisions, coefs : ndarray, (term,)
    least : float
        The lowest precision.
    covariance : ndarray, (term, term)
    promise : float
        The most that a new term has offered, as a multiple of what the best would by chance.
    """

    dictionary: Dictionary
    products: list[Product]
    features: np.ndarray
    groups: np.ndarray
    sure: int
    precisions: np.ndarray
    coefs: np.ndarray
    least: float
    covariance: np.ndarray = field(init=False)
    best_gain: float = 0.0

    @classmethod
    def start(
        cls, dictionary: Dictionary, main_effects: bool, precision: float, least: float = 0.0
    ) -> "SparseFit":
        """Begin with an intercept, and a group for each input's ramps of each shape but steps.

        With `main_effects`, trends and levels are never dropped. No `precision` falls below the `least`.
        """
        shapes, places = dictionary.shapes, dictionary.places
        optional = ~np.isin(shapes, (Shape.TREND, Shape.LEVEL)) | (not main_effects)
        ramps = np.flatnonzero(shapes != Shape.STEP)
        keys = (optional * len(Shape) + shapes) * (places.max(initial=0) + 1) + places
        groups = np.append(0, 1 + np.unique(keys[ramps], return_inverse=True)[1])
        features = np.vstack([np.ones(len(dictionary.weights)), dictionary.values[ramps]])
        precisions = precision * np.append(_OF_INTERCEPT, np.where(optional[ramps], _OF_OPTIONAL, 1.0))
        products = [(), *(((ramp, CENTRED),) for ramp in ramps.tolist())]
        sure = int(groups[1:][~optional[ramps]].max(initial=0))
        return cls(dictionary, products, features, groups, sure, precisions, np.zeros(len(groups)), least)

    @property
    def fitted(self) -> np.ndarray:
        """The value at each row."""
        return self.coefs @ self.features

    def held_out(self, errors: np.ndarray, weights: np.ndarray, most: float) -> np.ndarray:
        """Return errors as they would be without each row's leverage, which counts up to `most`."""
        variances = np.einsum("ij,ij->j", self.covariance @ self.features, self.features)
        return errors / (1 - np.minimum(variances * weights, most))

    def update(self, errors: np.ndarray, weights: np.ndarray, rounds: int) -> None:
        """Fit the present values plus `errors`, which have precisions `weights`, in some rounds of the evidence."""
        scaled = self.features * np.sqrt(weights)
        gram, gradient, start = scaled @ scaled.T, self.features @ (weights * errors), self.coefs
        kept, information = np.arange(len(start)), gram.diagonal()
        if self.least:
            # Rows that are classified with certainty have no curvature, and would leave a logit with no prior.
            information = np.maximum(information, self.features**2 @ self.dictionary.weights / 4)
        for turn in range(rounds + 1):
            kept_gram, precisions = gram[np.ix_(kept, kept)], self.precisions[kept]
            self.covariance = _inverse(kept_gram + np.diag(precisions))
            # Solving for the change keeps the digits of a relation that has next to no noise.
            dropped = np.delete(np.arange(len(start)), kept)
            target = gradient[kept] + gram[np.ix_(kept, dropped)] @ start[dropped] - precisions * start[kept]
            self.coefs = start[kept] + self.covariance @ target
            if turn < rounds:
                self.precisions[kept], alive = self._evidence(
                    self.groups[kept], precisions, information[kept]
                )
                kept = kept[alive]
        if len(kept) < len(start):
            self.products, self.features = [self.products[at] for at in kept], self.features[kept]
            self.groups, self.precisions = self.groups[kept], self.precisions[kept]

    def _evidence(
        self, groups: np.ndarray, precisions: np.ndarray, information: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return MacKay's update of each term's precision, and whether the term still earns its place."""
        degrees = np.bincount(groups, np.maximum(1 - precisions * self.covariance.diagonal(), 0.0))
        squares, main = np.bincount(groups, self.coefs**2) + 1e-30, slice(1, self.sure + 1)
        found = (degrees + _UNEARNED) / squares
        if self.sure:
            typical = 1 / precisions[(groups > 0) & (groups <= self.sure)].mean()
            found[main] = (degrees[main] + _EFFECT_DEGREES) / (squares[main] + _EFFECT_DEGREES * typical)
        found = np.maximum(found, self.least)
        found[0] = precisions[0]
        sure = groups <= self.sure
        share = min(_SHRINKING * sure.sum() / self.dictionary.weights.sum(), 1.0)
        small = sure & (np.bincount(groups)[groups] <= _SMALL_EFFECT)
        most = np.where(small, share * information + 1e-12, np.inf)
        return np.minimum(found[groups], most), sure | (degrees[groups] > _IDLE)

    def _bases(self) -> list[Product]:
        """Return the terms that may be multiplied by a ramp: those that matter most, and the inputs themselves."""
        shapes = self.dictionary.shapes
        strengths = self.coefs**2 / self.covariance.diagonal()
        ranked = [self.products[at] for at in np.argsort(-strengths, kind="stable")]
        plain = [
            ((ramp, CENTRED),)
            for ramp in np.flatnonzero(np.isin(shapes, (Shape.TREND, Shape.LEVEL))).tolist()
        ]
        return list(dict.fromkeys([product for product in ranked + plain if 0 < len(product) < MAX_FACTORS]))[
            :_BASES
        ]

    def _shortlist(self, errors: np.ndarray, weights: np.ndarray) -> tuple[list[Product], float]:
        """Return the products that correlate most with the errors, and the log of how many were compared."""
        dictionary, bases = self.dictionary, self._bases()
        normalised = (weights / weights.sum()).astype(np.float32)
        left, right = dictionary.evaluate(bases, np.float32), dictionary.singles
        left -= (left @ normalised)[:, None]
        right = right - (right @ normalised)[:, None]
        left = np.vstack([np.ones(len(normalised), np.float32), left])
        covariances = (
            left * (normalised * (errors / (np.abs(errors).max() + 1e-300)).astype(np.float32))
        ) @ right.T
        scores = covariances**2 / ((left * left * normalised) @ (right * right).T + 1e-12)
        for row, base in zip(scores[1:], bases):
            for ramp, _ in base:
                row[dictionary.places == dictionary.places[ramp]] *= (
                    dictionary.shapes[ramp] == Shape.TREND and len(base) == 1
                )
        # The best ramp of each input stands for its neighbours.
        starts = np.flatnonzero(np.diff(dictionary.places, prepend=-1))
        peaks = np.maximum.reduceat(scores, starts, axis=1)
        found: list[Product] = []
        for flat in np.argsort(-peaks, axis=None, kind="stable")[:_SHORTLIST]:
            at, place = divmod(int(flat), len(starts))
            ramp = int(starts[place] + (scores[at, starts[place] :] == peaks[at, place]).argmax())
            found += self._variants(bases[at - 1] if at else (), ramp)
        known = set(self.products)
        return [product for product in dict.fromkeys(found) if product not in known], float(
            np.log(scores.size)
        )

    def _variants(self, base: Product, ramp: int) -> list[Product]:
        """Return the products of a term and a ramp, with their zeros at either end of each bounded ramp."""

        def zeros(ramp: int) -> tuple[int, ...]:
            return (
                (CENTRED,)
                if self.dictionary.shapes[ramp] <= Shape.OTHER_TREND or not base
                else (RISING, FALLING)
            )

        lone = len(base) == 1 and base[0][1] == CENTRED
        bases = [((base[0][0], zero),) for zero in zeros(base[0][0])] if lone else [base]
        return [tuple(sorted((*factors, (ramp, zero)))) for factors in bases for zero in zeros(ramp)]

    def grow(
        self, errors: np.ndarray, weights: np.ndarray, threshold: float, by_state_only: bool = False
    ) -> bool:
        """Add the terms that raise the evidence by `threshold` times what the best would by chance; tell if any did.

        A term of sparsity s and quality q gains ``(r - 1 - log r) / 2``, where r = q^2 / s (Tipping and Faul 2003).
        With `by_state_only`, no term multiplies two numbers.
        """
        if not len(self.dictionary.values):
            return False
        candidates, choices = self._shortlist(errors, weights)
        if by_state_only:
            shapes = self.dictionary.shapes
            candidates = [term for term in candidates if sum(shapes[r] != Shape.LEVEL for r, _ in term) < 2]
        values = self.dictionary.evaluate(candidates)
        weighted = values * weights
        crossed, gram = weighted @ self.features.T, weighted @ values.T
        sparsity, quality = gram - crossed @ self.covariance @ crossed.T, weighted @ errors
        floor, chosen, precisions, first = 1e-9 * gram.diagonal() + 1e-300, list[int](), [], 0.0
        for _ in range(_NEW_TERMS * bool(candidates)):
            s = np.maximum(sparsity.diagonal(), floor)
            ratios = np.maximum(quality**2 / s, 1.0) * (s > floor)
            ratios[chosen] = 0.0
            best = int(ratios.argmax())
            ratio = max(ratios[best], 1.0)
            self.best_gain = max(
                self.best_gain, (gain := (ratio - 1 - np.log(ratio)) / 2) / max(choices, 1.0)
            )
            # A term far weaker than the first waits for the next round, whose shortlist may hold a better one.
            if ratio <= max(first / 8, 1) or gain < threshold * choices:
                break
            first = first or ratio
            chosen.append(best)
            precisions.append(max(s[best] / (ratio - 1), self.least))
            column = sparsity[best] / (s[best] + precisions[-1])
            quality, sparsity = quality - column * quality[best], sparsity - np.outer(column, sparsity[best])
        self.products += [candidates[at] for at in chosen]
        self.features = np.vstack([self.features, values[chosen]])
        self.groups = np.append(self.groups, max(self.groups.max(), self.sure) + 1 + np.arange(len(chosen)))
        self.precisions, self.coefs = (
            np.append(self.precisions, precisions),
            np.append(self.coefs, np.zeros(len(chosen))),
        )
        return bool(chosen)

    def leading_readings(self, most: int) -> list[Reading]:
        """Return up to `most` readings, of which a number has one, by how much their terms move the fit."""
        dictionary, effects = self.dictionary, dict[Hashable, tuple[float, Reading]]()
        for product, effect in zip(self.products, np.abs(self.coefs) * self.features.std(axis=1)):
            for reading in (dictionary.readings[dictionary.sources[ramp]] for ramp, _ in product):
                key = reading.place if reading.scale else reading
                effects[key] = effects.get(key, (0.0,))[0] + effect, reading
        return [reading for _, reading in sorted(effects.values(), key=lambda pair: -pair[0])[:most]]

    def terms(self) -> dict[Product, np.ndarray]:
        """Return the coefficient of each product, as one function's."""
        return dict(zip(self.products, self.coefs[:, None]))
