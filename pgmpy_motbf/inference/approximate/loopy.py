"""Loopy belief propagation between CPDs, with messages held at quadrature nodes."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ...engine import Job, Term, Terms, visible
from ...engine.arithmetic import LINEAR
from ...engine.compiler import Compiler
from ...engine.program import Program
from ..conditional import Conditional, conditionals
from ..part import Diagnostics
from ..question import Question
from ..routes import posterior_factors

# The total variation by which no belief moves in a round that ends the passing.
_SETTLED = 1e-6
# Messages keep half of their old value from this round on, which calms most oscillations.
_DAMPED_FROM = 10
# Stands for zero in a message, so that its log can be taken out of a belief again.
_FLOOR = 1e-300
# A total this small comes only from those zeros.
_RULED_OUT = 1e-290


@dataclass(eq=False)
class _Factor:
    """One CPD or likelihood: its loaded program, and the logs of the messages that it last `sent`."""

    program: Program
    slots: list
    sent: dict[Hashable, np.ndarray]

    def update(self, beliefs: dict[Hashable, np.ndarray], kept: float) -> bool:
        """Send new messages into the log `beliefs`. Return False if what came in rules the factor out."""
        places, slots = self.program.layout.weight_slots, list(self.slots)
        for variable, sent in self.sent.items():
            incoming = beliefs[variable] - sent
            slots[places[variable]] = slots[places[variable]] * np.exp(incoming - incoming.max())
        if not self.program.fill(slots, LINEAR) > _RULED_OUT:
            return False
        messages = self.program.messages(slots, LINEAR)
        for variable, sent in self.sent.items():
            message = messages[variable]
            logs = kept * sent + (1 - kept) * np.log(np.maximum(message / message.max(), _FLOOR))
            beliefs[variable] += logs - sent
            self.sent[variable] = logs
        return True


def _factor(terms: Terms, homes: dict[Hashable, Conditional], compiler: Compiler) -> _Factor:
    sent = {v: np.zeros(homes[v].axis.size) for v in visible(terms)}
    rules = {v: rule for v in sent if (rule := homes[v].rule)}
    program = compiler.affordable(compiler.program(terms, Job(marginals=tuple(sent)), rules), whole=True)
    return _Factor(program, program.load(terms, LINEAR), sent)


def loopy_marginals(question: Question, max_iter: int) -> tuple[dict[Hashable, Term], Diagnostics]:
    """Pass messages up and down until they settle. The result is exact if the network has no loops."""
    terms = [factor for factor in posterior_factors(question.part(question.nodes))[0] if visible(factor)]
    homes = conditionals(terms, question.network.integrator)
    factors = [_factor(factor, homes, question.network.integrator.compiler) for factor in terms]
    beliefs = {variable: np.zeros(home.axis.size) for variable, home in homes.items()}
    densities = {variable: np.zeros(home.axis.size) for variable, home in homes.items()}
    for iteration in range(1, max_iter + 1):
        for factor in [*factors, *reversed(factors)]:
            if not factor.update(beliefs, 0.5 if iteration >= _DAMPED_FROM else 0.0):
                raise question.impossible(question.nodes)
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
