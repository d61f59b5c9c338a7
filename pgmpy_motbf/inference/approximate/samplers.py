"""Samplers whose cost does not depend on how wide a network is: likelihood weighting and Gibbs."""

from collections.abc import Hashable, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from pgmpy import config
from scipy.special import logsumexp, softmax
from tqdm.auto import trange

from ...bases import States
from ..conditional import conditional, conditionals, sweep
from ..forward import Draws, draw_forward
from ..part import Diagnostics, of_draws
from ..posterior import informed, observed
from ..question import ImpossibleEvidenceError, Question
from ..routes import posterior_factors
from ..rows.groups import log_totals
from ..sampling.fitting import effective_size

MIXED_BELOW = 1.1
"""The split R-hat under which chains count as having mixed."""

# Chains side by side, which cost little more than one; the sweeps that R-hat needs; and how often they may double.
_CHAINS, _LEAST_SWEEPS, _DOUBLINGS = 200, 20, 3
# The effective draws under which likelihood weighting warns.
_LEAST_EFFECTIVE = 100


class Sample(NamedTuple):
    """Draws, with weights that sum to one."""

    drawn: Draws
    weights: np.ndarray
    diagnostics: Diagnostics

    @property
    def size(self) -> float:
        """The effective sample size."""
        return self.diagnostics.effective_sample_size or 0.0


def _weighted(
    question: Question, nodes: Sequence[Hashable], count: int, rng: np.random.Generator
) -> tuple[Draws, np.ndarray]:
    """Draw `nodes` in order, and return the rows that fit the evidence with the logs of their weights."""
    network, evidence = question.network, question.evidence
    drawn, logs = observed(network, evidence, count), np.zeros(count)
    likelihoods: dict[Hashable, list] = {}
    for term in evidence.likelihoods:
        likelihoods.setdefault(term.variables[0], []).append(term)
    for node in sorted(nodes, key=network.rank.__getitem__):
        soft, family = likelihoods.get(node, []), (node, *network.parents[node])
        if soft or node in evidence.points:
            given = {v: drawn[v] for v in family if v in drawn}
            logs += log_totals(network.integrator, [*network.terms[node], *soft], given, len(logs))
            fits = logs > -np.inf
            if not fits.all():
                drawn, logs = {v: values[fits] for v, values in drawn.items()}, logs[fits]
            if not len(logs):
                break
        if node not in drawn and soft:
            # Drawing within an interval, and weighting by its mass, loses no row to a rare one.
            step = conditional(node, [network.terms[node], *([term] for term in soft)], network.integrator)
            drawn[node] = step.draw(drawn, len(logs), rng)
        elif node not in drawn:
            parents = {parent: drawn[parent] for parent in family[1:]}
            drawn[node] = draw_forward(network, [node], parents, len(logs), rng)[node]
    return drawn, logs


def _require_rows(logs: np.ndarray, count: int) -> None:
    if not len(logs):
        raise ImpossibleEvidenceError(
            f"None of {count} samples fits the evidence: it is impossible, or too rare to find by sampling. "
            "Raise `n_samples`, or use method='loopy' or VariableElimination."
        )


def log_evidence(question: Question, count: int, rng: np.random.Generator) -> tuple[float, Diagnostics]:
    """Estimate the log of the probability of the evidence by likelihood weighting."""
    nodes = list(question.network.ancestral(question.evidence.variables))
    logs = _weighted(question, nodes, count, rng)[1]
    _require_rows(logs, count)
    return float(logsumexp(logs) - np.log(count)), _of_weights(softmax(logs), count)


def _of_weights(weights: np.ndarray, count: int) -> Diagnostics:
    effective = min(effective_size(weights), len(weights))
    return of_draws("likelihood_weighting", effective, effective >= min(count / 2, _LEAST_EFFECTIVE))


def likelihood_weighting(question: Question, count: int, rng: np.random.Generator) -> Sample:
    """Draw the unobserved nodes from their CPDs, and weight each row by the likelihood of the evidence."""
    drawn, logs = _weighted(question, question.nodes, count, rng)
    _require_rows(logs, count)
    return Sample(drawn, softmax(logs), _of_weights(softmax(logs), count))


def _mixing(trace: np.ndarray) -> tuple[float, float]:
    """Return the split R-hat and the effective sample size of a (sweep, chain) trace."""
    if trace.min() == trace.max():
        return 1.0, trace.size
    halves = np.hstack(np.split(trace, 2))
    within, total = halves.var(axis=0, ddof=1).mean(), trace.var()
    between = max(trace.mean(axis=0).var(ddof=1), total / len(trace))
    return float(np.sqrt(total / max(within, 1e-12 * total))), float(trace.shape[1] * total / between)


def _worst_mixing(question: Question, traces: Draws, count: int) -> tuple[float, float]:
    """Return the largest R-hat and the least effective size, of any number or of being in any state."""
    r_hat, effective = 1.0, float(count)
    for variable, trace in traces.items():
        discrete = isinstance(question.network.axes[variable], States)
        for statistic in (trace == code for code in np.unique(trace)) if discrete else [trace]:
            mixing = _mixing(statistic.astype(float))
            r_hat, effective = max(r_hat, mixing[0]), min(effective, mixing[1])
    return r_hat, effective


def gibbs(question: Question, count: int, rng: np.random.Generator, progress: bool) -> Sample:
    """Run many chains side by side from dispersed starts, for longer if they have not mixed."""
    network, among = question.network, set(question.nodes)
    core = Question(
        network, [v for v in informed(network, question.evidence) if v in among], question.evidence
    )
    starts, logs = _weighted(core, core.nodes, max(count, _CHAINS), rng)
    _require_rows(logs, max(count, _CHAINS))
    # The weights are ignored: chains that start apart show a mode that others have missed.
    state = {v: np.resize(starts[v], _CHAINS) for v in core.targets}
    steps = list(conditionals(posterior_factors(core.part(core.nodes))[0], network.integrator).values())
    kept, sweeps = max(2 * ceil(count / _CHAINS / 2), _LEAST_SWEEPS), 0
    shown = progress and config.SHOW_PROGRESS
    for stride in [1, *(2**doubling for doubling in range(_DOUBLINGS + 1))]:
        traces = {v: np.empty((kept, _CHAINS), dtype=values.dtype) for v, values in state.items()}
        for row in trange(kept, desc="Gibbs", delay=2, leave=False, disable=not shown):
            for _ in range(stride):
                sweep(steps, state, _CHAINS, rng)
            for variable, trace in traces.items():
                trace[row] = state[variable]
        sweeps += kept * stride
        r_hat, effective = _worst_mixing(question, traces, kept * _CHAINS)
        # The first round only warms up.
        if sweeps > kept and r_hat < MIXED_BELOW:
            break
    total = kept * _CHAINS
    drawn = {
        **observed(network, question.evidence, total),
        **{v: trace.ravel() for v, trace in traces.items()},
    }
    return Sample(
        draw_forward(network, question.nodes, drawn, total, rng),
        np.full(total, 1 / total),
        of_draws("gibbs", effective, r_hat < MIXED_BELOW)._replace(r_hat=r_hat, iterations=sweeps),
    )
