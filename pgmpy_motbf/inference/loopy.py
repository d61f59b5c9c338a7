"""Loopy belief propagation between CPDs, with messages held at quadrature nodes."""

from collections.abc import Hashable

import numpy as np

from ..engine import Job, Term, Terms, visible
from ..engine.arithmetic import LINEAR
from .conditional import Conditional, conditionals
from .part import Diagnostics
from .posterior import factors_of
from .question import Question

_SETTLED = 1e-6
# Messages keep half of their old value from this round on, which calms most oscillations.
_DAMPED_FROM = 10
# Stands for zero in a message, so that its log can be taken out of a belief again.
_FLOOR = 1e-300


class _Factor:
    """One CPD or likelihood, and the logs of the messages that it last sent."""

    def __init__(self, terms: Terms, homes: dict[Hashable, Conditional], question: Question) -> None:
        self.sent = {v: np.zeros(homes[v].axis.size) for v in visible(terms)}
        rules = {v: rule for v in self.sent if (rule := homes[v].rule)}
        integrator = question.network.integrator
        self.program = integrator.compiler.affordable(
            integrator.compiler.program(terms, Job(marginals=tuple(self.sent)), rules), whole=True
        )
        self.slots = self.program.load(terms, LINEAR)

    def update(self, beliefs: dict[Hashable, np.ndarray], kept: float) -> bool:
        """Send new messages into the log `beliefs`. Return False if what came in rules the factor out."""
        places, slots = self.program.layout.weight_slots, list(self.slots)
        for variable, sent in self.sent.items():
            incoming = beliefs[variable] - sent
            slots[places[variable]] = slots[places[variable]] * np.exp(incoming - incoming.max())
        if not self.program.fill(slots, LINEAR) > 1e10 * _FLOOR:
            return False
        messages = self.program.messages(slots, LINEAR)
        for variable, sent in self.sent.items():
            message = messages[variable]
            logs = kept * sent + (1 - kept) * np.log(np.maximum(message / message.max(), _FLOOR))
            beliefs[variable] += logs - sent
            self.sent[variable] = logs
        return True


def loopy_marginals(question: Question, max_iter: int) -> tuple[dict[Hashable, Term], Diagnostics]:
    """Pass messages up and down until they settle. The result is exact if the network has no loops."""
    terms = [own for own in factors_of(question.part(question.nodes)) if visible(own)]
    homes = conditionals(terms, question.network.integrator)
    factors = [_Factor(own, homes, question) for own in terms]
    beliefs = {variable: np.zeros(home.axis.size) for variable, home in homes.items()}
    densities = {variable: np.zeros(home.axis.size) for variable, home in homes.items()}
    for iteration in range(1, max_iter + 1):
        for factor in [*factors, *reversed(factors)]:
            possible = factor.update(beliefs, 0.5 if iteration >= _DAMPED_FROM else 0.0)
            question.require(0.0 if possible else -np.inf, question.nodes)
        change = 0.0
        for variable, logs in beliefs.items():
            density, weights = np.exp(logs - logs.max()), homes[variable].axis.integrals
            density /= density @ weights
            change = max(change, np.abs(density - densities[variable]) @ weights / 2)
            densities[variable] = density
        if change < _SETTLED:
            break
    marginals = {v: Term((v,), (homes[v].axis,), densities[v]) for v in question.targets}
    return marginals, Diagnostics("loopy", None, bool(change < _SETTLED), iterations=iteration)
