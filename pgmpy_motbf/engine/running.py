"""Running a program on all rows: in plain numbers if they suffice, and on finer cells if a degree is very high."""

from collections.abc import Hashable, Sequence

import numpy as np

from ..bases import Cells
from .arithmetic import LINEAR, LOGARITHMIC, Linear
from .compiler import MAX_ORDER, SERIES_ORDER, Compiler, continuous_axes, exact_order
from .jobs import Job, Outcome
from .program import Program
from .rules import GaussRule, Rule
from .terms import ROWS, Term, Terms


def run(compiler: Compiler, terms: Terms, program: Program, weights: np.ndarray | None = None) -> Outcome:
    """Return the outcome of a program's job, with `weights` on the rows' shares."""
    rules, job = program.rules, program.job
    capped = [v for v, rule in rules.items() if rule.cells.order == SERIES_ORDER]
    if capped:
        compiler.affordable(program)
        bases = continuous_axes(terms)
        capped = [v for v in capped if exact_order(bases[v], v, job) > MAX_ORDER]
    if capped:
        program = compiler.program(terms, job, _converged(compiler, terms, dict(rules), capped))
    return _run_blocks(compiler, terms, program, weights)


def _converged(
    compiler: Compiler, terms: Terms, rules: dict[Hashable, Rule], capped: list[Hashable]
) -> dict[Hashable, Rule]:
    """Cut the cells of the `capped` variables until their series converge: a hub stays linear in its children."""
    job, bases = Job(probed=tuple(capped)), continuous_axes(terms)
    while True:
        log_total, marginals, *_ = _run_blocks(compiler, terms, compiler.program(terms, job, rules), None)
        # Each term that is added to a sum of logs rounds it again, and no series converges past that.
        size = np.max(np.abs(log_total), where=np.isfinite(log_total), initial=len(terms))
        noise, finer = max(1e-11, 1e-15 * len(terms) * size), {}
        for variable, marginal in zip(capped, marginals):
            rule = rules[variable]
            assert isinstance(rule, GaussRule)
            edges = rule.refined_edges(np.atleast_2d(marginal.coefs), noise)
            if len(edges) > len(rule.cells.edges):
                cells = Cells(edges, SERIES_ORDER, recording=rule.cells.recording)
                finer[variable] = compiler.charge(GaussRule(cells), bases[variable])
        if not finer:
            return rules
        rules = {**rules, **finer}


def _run_blocks(compiler: Compiler, terms: Terms, program: Program, weights: np.ndarray | None) -> Outcome:
    def attempt(program: Program, arithmetic: Linear) -> Outcome | None:
        outcomes = []
        for rows in compiler.affordable(program).blocks(terms, compiler.max_memory):
            outcome = program.run(terms, arithmetic, rows, 1.0 if weights is None else weights[rows])
            if outcome is None:
                return None
            outcomes.append(outcome)
        return _joined(outcomes, terms, program.job)

    with np.errstate(all="ignore"):
        outcome = attempt(program, LINEAR) or attempt(_for_logs(compiler, terms, program), LOGARITHMIC)
    assert outcome is not None
    return outcome


def _for_logs(compiler: Compiler, terms: Terms, program: Program) -> Program:
    """Return a program on numbers that are never negative, as a signed term's are only at the nodes."""
    # A function of one variable goes there first as well, which is far quicker in plain numbers.
    single = () if program.job.shared else program.rules
    at_nodes = frozenset(
        position
        for position, term in enumerate(terms)
        if term.signed or (len(term.axes) == 1 and term.variables[0] in single)
    )
    return compiler.program(terms, program.job, program.rules, at_nodes) if at_nodes else program


def stacked(parts: Sequence[Term]) -> Term:
    """Return the term with the rows of all `parts`."""
    return (
        parts[0] if len(parts) == 1 else parts[0].with_coefs(np.concatenate([part.coefs for part in parts]))
    )


def _joined(outcomes: list[Outcome], terms: Terms, job: Job) -> Outcome:
    if len(outcomes) == 1:
        return outcomes[0]
    log_totals, results, shares, rules, _ = zip(*outcomes)
    totals = [
        np.concatenate(parts) if ROWS in terms[position].variables else np.sum(parts, axis=0)
        for position, parts in zip(job.shared, zip(*shares))
    ]
    return Outcome(np.concatenate(log_totals), [stacked(parts) for parts in zip(*results)], totals, rules[0])
