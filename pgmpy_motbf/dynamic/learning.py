"""EM in time: first tables and linear Gaussians from several starts (Baum-Welch), then any shape for observed names."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from ..data import Family
from ..estimators import HybridEstimator
from ..estimators.driver import Run, iterate
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from ..inference.question import ImpossibleEvidenceError
from ..learners.gaussian import fit_gaussians
from ..learners.methods import FREE_FORM_METHODS, learn_cpds
from ..limits import TooLargeError
from ..projection.gaussian import GaussianCPD
from .blocks import Plan, plan_of
from .finite import finite_pass
from .fitters import Fitter, weighted_rows
from .kalman import kalman_pass
from .problem import Problem, read_problem
from .series import Series
from .slices import Node, Slices, moved
from .starts import Guess, guess

Fits = dict[Fitter, Any]
"""The parameters, or the CPD, of each fitter."""

# Steps after which only the best of the starts goes on; and the stretches of a long series that they are tried on.
_TRIAL_STEPS, _TRIAL_STRETCHES, _STRETCH_STEPS = 4, 10, 500
# The nats by which a later start must beat the first, so that equal answers keep the first one's labels.
_TIE = 0.01
# The least and most steps that an extrapolation may stand for, and the factor by which one that fails is shortened.
_SHORTEST_LEAP, _LONGEST_LEAP, _BACKTRACK = 1.5, 256.0, 4.0
# The nats a row, in multiples of `tol`, that a step must gain: a parametric one, and a dearer one of free shapes.
_PARAMETRIC_GAIN, _SHAPE_GAIN = 0.1, 10
# The most steps of free shapes; and the nats, for each root of the rows, by which they may lead by chance alone.
_SHAPE_STEPS, _CHANCE_LEAD = 8, 0.8
# Fewer whole rows than this are too few to start a shape from.
_FEW_ROWS = 30


def _gather(
    chunks: Iterable[Any], by_statistics: Collection[Fitter], by_rows: Collection[Fitter], draw: bool = True
) -> tuple[Fits, dict[Fitter, Family | None]]:
    """Return the new parameters of some fitters, and the weighted rows of others, from posteriors or guesses."""
    rng, sums = np.random.default_rng(0) if by_rows else None, {f: f.statistics() for f in by_statistics}
    rows: dict[Fitter, list[np.ndarray]] = {fitter: [] for fitter in by_rows}
    for chunk in chunks:
        for fitter in *by_statistics, *by_rows:
            for found in (found for family in fitter.families for found in chunk.expectations(family)):
                if rng and fitter in rows:
                    rows[fitter].append(weighted_rows(found, rng, draw))
                else:
                    sums[fitter] += fitter.statistics(found)
    return {f: f.maximise(sums[f]) for f in sums}, {f: f.family(rows[f]) for f in rows}


def _whole_rows(problem: Problem, fitters: Collection[Fitter]) -> dict[Fitter, Family | None]:
    return _gather([Guess(problem.series)], (), fitters)[1]


def _learn_cpds(problem: Problem, rows: Mapping[Fitter, Family | None], method: str) -> Fits:
    """Return CPDs by the static learners."""
    settings, families = problem.settings, [family for family in rows.values() if family]
    if empty := [fitter for fitter in rows if not rows[fitter]]:
        raise ValueError(
            f"No step has values for all of {empty[0].families[0]}, so its CPD cannot be learned."
        )
    if not rows or method == "gaussian":
        cpds = fit_gaussians(families, settings.n_jobs)
    else:
        cpds = learn_cpds(families, method, settings.basis, settings.n_jobs, degree=settings.degree)
    return {fitter: as_tabular(cpd) if isinstance(cpd, MoTBFCPD) else cpd for fitter, cpd in zip(rows, cpds)}


def _cpds(fits: Fits) -> Fits:
    return {fitter: fitter.cpd(parameters) for fitter, parameters in fits.items()}


def _plan(problem: Problem, slices: Slices, series: Series) -> Plan:
    """Return a plan in which a gap in a parent is an axis, so that its row counts, unless that takes a second mesh."""
    parents = {name for name in series.unknown if slices.network.children[name, 1] or name in slices.carried}
    kept = {*problem.hidden, *(parents & slices.discrete if len(parents - slices.discrete) > 1 else parents)}
    return plan_of(slices, series, [name for name in kept if not slices.is_formula((name, 1))])


class _Iterate(NamedTuple):
    """Some `fits`, their log-likelihood, and the fits that a step of EM takes them to."""

    fits: Fits
    score: float
    following: Fits


@dataclass
class _EM:
    """The steps of EM on one series. The `moving` fitters change, and all other CPDs are those of the `slices`."""

    problem: Problem
    series: Series
    slices: Slices
    moving: Sequence[Fitter]
    plan: Plan | None = None
    meshes: Any = None

    def e_step(self, slices: Slices, level: int = 0) -> tuple[float, Iterable[Any]]:
        """Return the log-likelihood, and the smoothed chunks. The last meshes are kept as the next ones to try."""
        if not (run := kalman_pass(slices, self.series)):
            self.plan = self.plan or _plan(self.problem, slices, self.series)
            run = finite_pass(self.plan._replace(slices=slices), None, level, self.meshes)
            self.meshes = run.last.meshes if level == 0 else None
        return float(run.checked().log_likelihoods.sum()), run.chunks(smooth=True)

    def m_step(self, chunks: Iterable[Any], fitters: Sequence[Fitter]) -> Fits:
        """Return tables, linear Gaussians and softmax regressions."""
        softmaxes = [fitter for fitter in fitters if not fitter.has_statistics]
        fits, rows = _gather(chunks, [f for f in fitters if f.has_statistics], softmaxes, draw=False)
        return fits | _learn_cpds(self.problem, rows, "gaussian")

    def iterate(self, fits: Fits, fitters: Sequence[Fitter] | None = None) -> _Iterate:
        """Take an E-step and an M-step, by default of the moving fitters."""
        laws = {v: law for f in self.moving for v, law in f.laws(fits[f], self.slices.network).items()}
        score, chunks = self.e_step(self.slices.with_laws(laws))
        return _Iterate(fits, score, self.m_step(chunks, fitters or self.moving))

    def start(self, fits: Fits) -> Run[_Iterate]:
        """Return a run that has had its first E-step."""
        return Run(first := self.iterate(fits), [first.score])

    def step(self, last: _Iterate) -> tuple[_Iterate, float]:
        """Take one step."""
        return (new := self.iterate(last.following)), new.score

    def squarem(self, first: _Iterate) -> tuple[_Iterate, float]:
        """Take one step, and extrapolate to x + 2 a r + a^2 v, where a = |r| / |v| (Varadhan and Roland 2008).

        r and v are the first and second differences of the parameters x.
        """
        second, fitters = self.iterate(first.following), [f for f in self.moving if f.has_statistics]
        r = {f: second.fits[f] - first.fits[f] for f in fitters}
        v = {f: second.following[f] - second.fits[f] - r[f] for f in fitters}
        r_squared, v_squared = (sum(float(np.square(part[f]).sum()) for f in fitters) for part in (r, v))
        a = min((r_squared / v_squared) ** 0.5 if v_squared else 0.0, _LONGEST_LEAP)
        while a > _SHORTEST_LEAP:
            far = {f: first.fits[f] + 2 * a * r[f] + a**2 * v[f] for f in fitters}
            with suppress(TooLargeError, ImpossibleEvidenceError):
                if (landed := self.step(self.iterate(second.following | far)))[1] > second.score:
                    return landed
            a /= _BACKTRACK
        return second, second.score

    def run(self, step: Any, start: Run[_Iterate], most: int) -> Run[_Iterate]:
        """Take at `most` so many steps, until they gain too little."""
        enough = _PARAMETRIC_GAIN * self.problem.settings.tol * len(self.series)
        return start if start.converged else iterate(step, start, most, enough)


def _stretches(series: Series) -> Series:
    """Return evenly spread parts of a long series, which tell good starts from bad as well as all of it would."""
    if len(series) < 2 * _TRIAL_STRETCHES * _STRETCH_STEPS:
        return series
    firsts = np.linspace(0, len(series) - _STRETCH_STEPS, _TRIAL_STRETCHES).astype(np.intp)
    steps = (firsts[:, None] + np.arange(_STRETCH_STEPS)).ravel()
    values = {name: np.append(np.nan, cells[steps + 1]) for name, cells in series.values.items()}
    rows = steps if series.rows is None else series.rows[steps]
    return Series(values, series.starts[steps] | np.isin(steps, firsts), series.index[rows])


def _starts(em: _EM, settled: Fits) -> list[Fits]:
    """Return the fits that EM starts from: those of the guesses, or else one step from the `init_cpds`."""
    problem, settings = em.problem, em.problem.settings
    given: Any = settings.init_cpds
    # Guesses at numbers differ less than those at classes do.
    has_classes = any(problem.types[name].states for name in problem.hidden)
    count = 1 if given or not problem.hidden else settings.n_init if has_classes else min(settings.n_init, 2)
    rng = np.random.default_rng(settings.seed or 0)
    starts = [em.m_step([guess(problem, em.series, number, rng)], em.moving) for number in range(count)]
    if not given:
        return starts
    fitters = {node: fitter for fitter in problem.fitters for node in fitter.nodes}
    if wrong := [node for node in given if node not in fitters]:
        raise ValueError(f"`init_cpds` has {wrong[0]!r}, which is not a node that is learned.")
    cpds = {fitters[v]: cpd if v == fitters[v].nodes[0] else moved(cpd, 1) for v, cpd in given.items()}
    return [em.m_step(em.e_step(problem.slices(settled | _cpds(starts[0]) | cpds))[1], em.moving)]


def _fit_parametric(problem: Problem, settled: Fits) -> tuple[_EM, Run[_Iterate], Fits]:
    """Fit each CPD that is not `settled` as a table, a linear Gaussian or a softmax; also return all the CPDs."""
    free, most = [fitter for fitter in problem.fitters if fitter not in settled], problem.settings.max_iter
    # A first slice that is learned from all rows does not maximise the likelihood, so EM holds it: at first blank.
    held = [fitter for fitter in free if len(fitter.families) > len(fitter.nodes)]
    em = _EM(problem, _stretches(problem.series), problem.slices(settled), [f for f in free if f not in held])
    starts = _starts(em, settled)
    trials = [em.run(em.step, em.start(fits), _TRIAL_STEPS if starts[1:] else 0) for fits in starts]
    best = max(trials, key=lambda trial: trial.trace[-1] + _TIE * (trial is trials[0]))
    run = em.run(em.squarem, best, most)
    if held or em.series is not problem.series:
        settled = settled | (_cpds(em.iterate(run.state.fits, held).following) if held else {})
        em = _EM(problem, problem.series, problem.slices(settled), em.moving)
        run = em.run(em.squarem, em.start(run.state.fits), most)
    return em, run, settled | _cpds(run.state.fits)


def _fit_shapes(em: _EM, parametric: Fits, score: float, shaped: Sequence[Fitter]) -> Run[Fits]:
    """Give the `shaped` fitters any shape that the method can, by EM from the `parametric` CPDs and their `score`."""
    problem, settings, count = em.problem, em.problem.settings, len(em.series)
    others = [fitter for fitter in em.moving if fitter.has_statistics and fitter not in shaped]
    # Gaps that a line has filled would straighten a shape, so at first a family with enough whole rows has those.
    whole = _whole_rows(problem, shaped)
    whole = {fitter: rows for fitter, rows in whole.items() if rows and len(rows.weights) >= _FEW_ROWS}

    def step(state: tuple[Fits, Any]) -> tuple[tuple[Fits, Any], float]:
        fits, rows = _gather(state[1], others, shaped)
        rows |= whole if state[0] is parametric else {}
        cpds = state[0] | _cpds(fits) | _learn_cpds(problem, rows, settings.method)
        # Draws are spread over the widths of the nodes, so they need a finer mesh than sums do.
        with suppress(TooLargeError):
            found, chunks = em.e_step(problem.slices(cpds), level=1)
            return (cpds, chunks), found
        return (cpds, ()), -np.inf

    state, first = step((parametric, em.e_step(problem.slices(parametric), level=1)[1]))
    most = min(_SHAPE_STEPS, settings.max_iter) if first > -np.inf else 0
    run = iterate(step, Run(state, [first]), most, _SHAPE_GAIN * settings.tol * count)
    # A linear Gaussian has a closed form and holds wherever a hidden number wanders: a shape must be worth that loss.
    has_numbers = any(not problem.types[name].states for name in problem.hidden)
    no_better = run.trace[-1] < score + has_numbers * _CHANCE_LEAD * count**0.5
    may_stay = settings.method in FREE_FORM_METHODS and all(fitter.is_parametric for fitter in shaped)
    if no_better and may_stay and (has_numbers or first > -np.inf):
        return Run(parametric)
    return Run(run.state[0], run.trace if first > -np.inf else ())


def _fit_by_em(problem: Problem, settled: Fits) -> Fits:
    """Return the CPD of each fitter, and note the log-likelihoods on the estimator."""
    settings, (em, run, cpds) = problem.settings, _fit_parametric(problem, settled)
    shaped = [
        fitter
        for fitter in problem.fitters
        if fitter not in settled and not fitter.is_hidden and not all(c.states for c in fitter.columns)
        if settings.method != "gaussian" or not fitter.is_parametric
    ]
    final = _fit_shapes(em, cpds, run.state.score, shaped) if shaped else Run(cpds)
    settings.warm_start_log_likelihoods_ = list(run.trace)
    settings.log_likelihoods_ = list(final.trace or run.trace)
    settings.converged_, settings.n_iter_ = run.converged, len(settings.log_likelihoods_)
    settings.bic_ = run.state.score - 0.5 * np.log(len(problem.series)) * sum(f.size for f in problem.fitters)
    if not run.converged:
        message = f"EM did not converge in {settings.max_iter} steps. Raise `max_iter` or `tol` in HybridEM."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return final.state


def learn(static: Any, data: pd.DataFrame, estimator: Any, groups: Any) -> tuple[dict[Any, Any], list[Node]]:
    """Return the checked CPDs of all nodes of two slices, which are not changed, and the nodes that were learned."""
    problem = read_problem(static, data, estimator, groups)
    settings, types = problem.settings, problem.types
    # A gap in a name with no children says nothing, so only latents and gaps in parents need EM.
    parents = {name for (name, _), _ in static.edges}
    needs_em = {name for name in problem.series.unknown if name in problem.hidden or name in parents}
    direct = [f for f in problem.fitters if needs_em.isdisjoint(name for name, _ in f.families[0])]
    cpds, em = _learn_cpds(problem, _whole_rows(problem, direct), settings.method), None
    try:
        if len(cpds) < len(problem.fitters):
            cpds, em = _fit_by_em(problem, cpds), settings
    except TooLargeError as error:
        if problem.hidden:
            raise
        message = f"Each CPD is learned from the steps at which its family is whole. {error}"
        warnings.warn(message, stacklevel=3)
        cpds = _learn_cpds(problem, _whole_rows(problem, problem.fitters), settings.method)
    for fitter, cpd in cpds.items():
        # A linear Gaussian holds however far a series goes, but a table stays as it is past its data.
        if hasattr(cpd, "details") and not isinstance(cpd, GaussianCPD):
            columns = {node: types[node[0]] for node in fitter.families[0]}
            cpd.details["seen"] = {v: c.reach for v, c in columns.items() if len(c.values) and not c.states}
    problem.slices(cpds)
    states = {name: list(column.states.names) for name, column in types.items() if column.states}
    settings.parameters_, settings.state_names_ = problem.static.cpds[:], states
    if isinstance(estimator, HybridEstimator):
        estimator.parameters_, estimator.state_names_, estimator.em_ = settings.parameters_, states, em
    return problem.static._cpds, [node for fitter in cpds for node in fitter.nodes]
