"""Approximate inference, for networks too wide for the exact kind."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pgmpy import inference as stock

from ...bases import Cells, Reals, States
from ...data import encode
from ...engine import Term
from ...factors import MoTBFFactor
from ...factors.factor import name_list
from ...factors.tails import warn_unresolved
from ...limits import TooLargeError
from ...projection.draws import COVERAGE
from ..base import HybridInference
from ..conditional import conditionals
from ..evidence import read_situation
from ..forward import check_count
from ..information import pair_information, ranking
from ..most_probable import most_probable
from ..network import Network
from ..part import Diagnostics, of_draws
from ..posterior import draw_posterior
from ..question import Question, as_factor, warn_if_poor
from ..routes import by_sampling, posterior_factors, without_sampling
from . import samplers
from .histogram import histogram
from .loopy import loopy_marginals
from .samplers import Sample

METHODS = ("auto", "likelihood_weighting", "gibbs", "loopy")

# "auto" tries Gibbs sampling when the weights leave less than this share of the samples.
_ENOUGH_WEIGHT = 0.05
# Bytes within which an exact sum counts as cheap.
_SMALL = 5e7
# Rounds of messages: those that have not settled by then seldom do.
_ROUNDS = 100
# The draws that must fall in each state for its probability to be within a tenth, and those under which we warn.
_ENOUGH_HITS, _FEW_HITS = 100, 10
_REMEDIES = {
    "likelihood_weighting": "A few samples carry nearly all the weight. Raise `n_samples`, or try 'gibbs'.",
    "gibbs": "The chains have not mixed. Raise `n_samples`, or try 'likelihood_weighting'.",
    "loopy": "The messages have not settled. Raise `max_iter`, or use a sampler.",
}
# Fine bins would put a mode on a spike of noise. Their number is this factor times the power of Scott's rule.
_MODE_BINS = 2.5

Seed = int | np.random.Generator | None


class ApproxInference(HybridInference, stock.ApproxInference):
    """Posteriors by likelihood weighting, Gibbs sampling or loopy belief propagation.

    pgmpy's own class becomes this one when given a hybrid network. A poor result comes with scikit-learn's
    ``ConvergenceWarning``.

    Parameters
    ----------
    model : HybridBayesianNetwork

    Attributes
    ----------
    diagnostics_ : Diagnostics or None
        The `method` of the last answer, its estimated `error`, and its effective sample size or convergence.
    """

    def query(
        self,
        variables: Iterable[Hashable],
        n_samples: int = 10_000,
        samples: pd.DataFrame | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        joint: bool = True,
        state_names: Mapping | None = None,
        show_progress: bool = True,
        seed: Seed = None,
        *,
        do: Mapping | None = None,
        method: str = "auto",
        max_iter: int = _ROUNDS,
    ) -> Any:
        """Return an approximate posterior of `variables`, of the same type as an exact one.

        Parameters
        ----------
        variables, evidence, virtual_evidence, joint, do
            As in `VariableElimination.query`. The joint of several variables is a histogram.
        n_samples : int
        samples : DataFrame, optional
            Rows that were drawn under the evidence, to use in place of new ones.
        state_names : dict, optional
            Accepted as in pgmpy; the states are always the model's.
        show_progress : bool
            Show a bar if Gibbs sampling takes long.
        seed : int or numpy.random.Generator, optional
        method : {"auto", "likelihood_weighting", "gibbs", "loopy"}
            "auto" draws from the exact posterior where that is cheap. Elsewhere it is likelihood weighting,
            or Gibbs sampling if that does better on unlikely evidence.
            "loopy" gives marginals only; it has no noise, but is biased where the network has loops.
            Where a question involves CPDs that are not tables, "auto" takes the routes of
            `VariableElimination`, and "gibbs" and "loopy" give way to its adaptive sampler.
        max_iter : int
            The most rounds of messages.
        """
        question = self._question(variables, evidence, virtual_evidence, do)
        targets = question.targets
        if samples is not None:
            return self.get_distribution(samples, targets, joint=joint)
        if self._has_laws(question, method, n_samples):
            terms = self._from_laws(question, joint, method, n_samples, seed)
            return as_factor(terms[0]) if joint else {v: as_factor(term) for v, term in zip(targets, terms)}
        if joint and len(targets) > 1:
            sample = self._sample(question, method, n_samples, seed, show_progress)
            return as_factor(histogram(self._axes(targets, question.network), sample.drawn, sample.weights))
        marginals = self._marginals(question, method, n_samples, seed, show_progress, max_iter)
        return as_factor(marginals[targets[0]]) if joint else {v: as_factor(marginals[v]) for v in targets}

    def map_query(
        self,
        variables: Iterable[Hashable],
        n_samples: int = 10_000,
        samples: pd.DataFrame | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        state_names: Mapping | None = None,
        show_progress: bool = True,
        seed: Seed = None,
        *,
        do: Mapping | None = None,
        method: str = "auto",
    ) -> dict[Hashable, Any]:
        """Return the mode of the approximate posterior: for several variables, the middle of the best bin."""
        question = self._question(variables, evidence, virtual_evidence, do)
        targets = list(question.targets)
        if samples is not None:
            sample = self._read(samples, targets)
        elif self._has_laws(question, method, n_samples):
            question.seed = seed or 0
            return self._noted(question, most_probable(question))
        elif len(targets) > 1:
            sample = self._sample(question, method, n_samples, seed, show_progress)
        else:
            (term,) = self._marginals(question, method, n_samples, seed, show_progress).values()
            return {targets[0]: MoTBFFactor([term]).mode()}
        bins = round(_MODE_BINS * sample.size ** (1 / (len(targets) + 4)))
        axes = self._axes(targets, question.network)
        mode = MoTBFFactor([histogram(axes, sample.drawn, sample.weights, bins)]).mode()
        return mode if len(targets) > 1 else {targets[0]: mode}

    def get_distribution(
        self,
        samples: pd.DataFrame,
        variables: Iterable[Hashable],
        state_names: Mapping | None = None,
        joint: bool = True,
    ) -> Any:
        """Return the histogram of `variables` in a table of samples: one factor, or a dict of marginals."""
        names = name_list(variables)
        drawn, weights, _ = self._read(samples, names)
        if joint:
            return as_factor(histogram(self._axes(names), drawn, weights))
        return {v: as_factor(histogram(self._axes([v]), drawn, weights)) for v in names}

    def log_evidence(
        self,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        n_samples: int = 10_000,
        seed: Seed = None,
    ) -> float:
        """Estimate the log of the probability of the evidence: by likelihood weighting, if all CPDs are tables."""
        check_count(n_samples, 1)
        network, seen = read_situation(self._network, evidence, virtual_evidence)
        question = Question(network, [], seen, seed or 0)
        if not network.are_tables(network.ancestral(seen.variables)):
            return self._noted(question, question.log_evidence())
        estimate, diagnostics = samplers.log_evidence(question, n_samples, np.random.default_rng(seed))
        self._report(diagnostics)
        return estimate

    def mutual_information(
        self,
        target: Hashable,
        variables: Iterable[Hashable] | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        n_samples: int = 100_000,
        seed: Seed = None,
    ) -> pd.Series:
        """Estimate how much each of `variables` would tell about `target`, in nats, largest first.

        The estimate is that of a histogram, so it falls short where two variables nearly fix one another.
        """
        question = self._with_others(target, variables, evidence, virtual_evidence)
        if self._has_laws(question, "auto", n_samples):
            return super().mutual_information(target, variables, evidence, virtual_evidence)
        sample = self._sample(question, "auto", n_samples, seed, True)
        bins = round(sample.size ** (1 / 3)) + 1

        def nats(other: Hashable) -> float:
            term = histogram(self._axes([target, other]), sample.drawn, sample.weights, bins, evenness=0.0)
            return max(pair_information(term) - _chance_information(term, sample.size), 0.0)

        return ranking(question.targets[1:], nats)

    def _has_laws(self, question: Question, method: str, n_samples: int) -> bool:
        """Check the settings, and say whether a question involves a CPD that is not a table."""
        if method not in METHODS:
            raise ValueError(f"`method` must be one of {METHODS}; got {method!r}.")
        check_count(n_samples, 1)
        return not question.part(question.nodes).is_tabular

    def _from_laws(
        self, question: Question, joint: bool, method: str, n_samples: int, seed: Seed
    ) -> list[Term]:
        """Return the joint posterior, or the marginals, from the laws themselves."""
        part = question.part(question.nodes)
        question.check_evidence()
        if method == "likelihood_weighting":
            answer = by_sampling(part, joint, seed or 0, adaptive=False, least=n_samples, most=n_samples)
        else:
            precise = without_sampling(part, joint) if method == "auto" and not part.is_tabular else None
            answer = precise or by_sampling(part, joint, seed or 0, least=n_samples)
        return self._noted(question, question.accept(answer, part.nodes).posteriors)

    def _axes(self, variables: Iterable[Hashable], network: Network | None = None) -> dict:
        """Return the axes on which to make a histogram, in the model's network or one that `do` has changed."""
        axes = {variable: (network or self._network).axis(variable) for variable in variables}
        bounded = {
            v: np.clip(axis.domain, -1e100, 1e100) for v, axis in axes.items() if isinstance(axis, Reals)
        }
        return {**axes, **{v: Cells(ends, 1, recording=axes[v].recording) for v, ends in bounded.items()}}  # type: ignore[union-attr]

    def _read(self, samples: pd.DataFrame, variables: list[Hashable]) -> Sample:
        axes = self._axes(variables)
        drawn = {v: column.values for v, column in encode(samples, axes).items()}
        for variable, axis in axes.items():
            lower, upper = (0, axis.size) if isinstance(axis, States) else axis.domain
            values = drawn.get(variable, np.empty(0))
            if not (len(values) and ((values >= lower) & (values <= upper)).all()):
                raise ValueError(
                    f"`samples` needs a column {variable!r} with a value from {axis} in every row."
                )
        self.diagnostics_ = of_draws("samples", len(samples))
        return Sample(drawn, np.full(len(samples), 1 / len(samples)), self.diagnostics_)

    def _marginals(
        self,
        question: Question,
        method: str,
        n_samples: int,
        seed: Seed,
        progress: bool,
        max_iter: int = _ROUNDS,
    ) -> dict[Hashable, Term]:
        if method != "loopy":
            sample = self._sample(question, method, n_samples, seed, progress)
            factors = posterior_factors(question.part(question.nodes))[0]
            steps = conditionals(factors, question.network.integrator)
            found = {v: steps[v].average(sample.drawn, sample.weights) for v in question.targets}
            for variable, term in found.items():
                (axis,), least = term.axes, term.coefs.min()
                if not isinstance(axis, States) or (hits := least * sample.size) >= _ENOUGH_HITS:
                    continue
                if method == "auto":
                    return dict(
                        zip(question.targets, self._from_laws(question, False, method, n_samples, seed))
                    )
                if hits < _FEW_HITS:
                    state = axis.names[term.coefs.argmin()]
                    warn_unresolved(str({variable: state}), least, COVERAGE / max(hits, 1) ** 0.5)
            return found
        if max_iter < 1:
            raise ValueError(f"`max_iter` must be 1 or more; got {max_iter!r}.")
        _check_evidence(question)
        marginals, diagnostics = loopy_marginals(question, max_iter)
        self._report(diagnostics)
        return marginals

    def _sample(self, question: Question, method: str, n_samples: int, seed: Seed, progress: bool) -> Sample:
        if method == "loopy":
            raise ValueError("method='loopy' gives only marginals: pass joint=False, or use a sampler.")
        _check_evidence(question)
        rng = np.random.default_rng(seed)
        if method == "likelihood_weighting":
            sample = samplers.likelihood_weighting(question, n_samples, rng)
        else:
            sample = (samplers.gibbs if method == "gibbs" else _best_sample)(
                question, n_samples, rng, progress
            )
        self._report(sample.diagnostics)
        return sample

    def _report(self, diagnostics: Diagnostics) -> None:
        self.diagnostics_ = diagnostics
        warn_if_poor(diagnostics, _REMEDIES.get(diagnostics.method, ""))


def _small(question: Question) -> Network:
    """Return the network for exact sums that are cheap, which refuses any other."""
    network = question.network.within(_SMALL)
    network.exact = True
    return network


def _check_evidence(question: Question) -> None:
    """Refuse impossible evidence, as far as small exact sums can tell."""
    with suppress(TooLargeError):
        small = Question(_small(question), question.targets, question.evidence)
        small.check_evidence()
        small.require(posterior_factors(small.part(small.nodes))[1], small.nodes)


def _best_sample(question: Question, count: int, rng: np.random.Generator, progress: bool) -> Sample:
    """Return independent draws if they come cheap, or else those of the sampler that does better."""
    with suppress(TooLargeError):
        drawn = draw_posterior(_small(question), question.evidence, count, rng)
        return Sample(drawn, np.full(count, 1 / count), of_draws("independent", count))
    weighted = samplers.likelihood_weighting(question, count, rng)
    if weighted.diagnostics.converged and weighted.size >= _ENOUGH_WEIGHT * count:
        return weighted
    chains = samplers.gibbs(question, count, rng, progress)
    return chains if chains.diagnostics.converged and chains.size > weighted.size else weighted


def _chance_information(term: Term, size: float) -> float:
    """Return the information that noise alone puts in a histogram of `size` samples (Miller and Madow)."""
    filled = term.coefs > 0
    return float(filled.sum() - filled.any(axis=0).sum() - filled.any(axis=1).sum() + 1) / (2 * size)
