"""EM in time: first tables and Gaussian lines from several starts, then free shapes for the observed names."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from ..cpds import Kind, Law
from ..data import Family
from ..estimators import HybridEstimator
from ..estimators.driver import Climb, climb
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from ..inference.network import checked_law
from ..inference.question import ImpossibleEvidenceError
from ..learners.gaussian import fit_gaussians
from ..learners.methods import learn_cpds
from ..limits import TooLargeError
from ..projection.gaussian import GaussianCPD
from .finite import Finite
from .fitters import Fitter
from .passes import closed_form, finite_pass
from .plan import plan_of
from .problem import Problem, read_problem
from .series import Series
from .slices import Node, Slices, moved
from .starts import Guess, guess

Fits = dict[Fitter, Any]
"""For each fitter its parameters, or its CPD if it has no sums."""

# Steps after which only the best of the starts goes on; and the stretches of a long series that they are tried on.
_TRIAL_STEPS, _TRIAL_STRETCHES, _STRETCH_STEPS = 4, 10, 500
# The most steps that one extrapolation may stand for, and the factor by which one that fails is shortened.
_LONGEST_LEAP, _SHORTER = 256.0, 4.0
# The most rounds of free shapes, and the nats a row, in tolerances, that one must gain.
_SHAPE_ROUNDS, _SHAPE_GAIN = 8, 10
# Nats, for each root of the rows, by which free shapes may lead a line through chance alone.
_CLEARLY_BETTER = 0.8
# Fewer whole rows than this are too few to start a shape from.
_FEW_ROWS = 30


class _State(NamedTuple):
    """Some `fits`, their log-likelihood, and where a plain step of EM goes from them."""

    fits: Fits
    score: float
    following: Fits


def _gathered(
    chunks: Iterable[Any], summed: Collection[Fitter], weighted: Collection[Fitter], draw: bool = True
) -> tuple[Fits, dict[Fitter, Family | None]]:
    """Return the parameters of some fitters, and the rows of others, from posteriors or guesses.

    The rows have a copy for each node of a mesh, unless one is to be drawn.
    """
    rng, sums = np.random.default_rng(0), {fitter: fitter.no_sums() for fitter in summed}
    rows: dict[Fitter, list[Family]] = {fitter: [] for fitter in weighted}
    for chunk in chunks:
        for fitter in *summed, *weighted:
            for found in (found for family in fitter.families for found in chunk.expectations(family)):
                if fitter in sums:
                    sums[fitter] += fitter.sums(found)
                else:
                    rows[fitter].append(fitter.rows(found if draw else found._replace(widths=None), rng))
    return {own: own.fit(sums[own]) for own in summed}, {own: own.family(rows[own], rng) for own in weighted}


def _learned(problem: Problem, families: Mapping[Fitter, Family | None], method: str) -> Fits:
    """Return CPDs by the static learners."""
    settings, rows = problem.settings, {}
    for fitter, family in families.items():
        if family is None:
            raise ValueError(
                f"No step has values for all of {fitter.families[0]}, so its CPD cannot be learned."
            )
        rows[fitter] = family
    if not rows or method == "gaussian":
        cpds = fit_gaussians(list(rows.values()), settings.n_jobs)
    else:
        cpds = learn_cpds(
            list(rows.values()), method, settings.basis, settings.n_jobs, degree=settings.degree
        )
    return {fitter: as_tabular(cpd) if isinstance(cpd, MoTBFCPD) else cpd for fitter, cpd in zip(rows, cpds)}


def _cpds(fits: Fits) -> Fits:
    return {fitter: fitter.cpd(own) if isinstance(own, np.ndarray) else own for fitter, own in fits.items()}


class _Steps:
    """The steps of EM on one series, in which the `moving` fitters change."""

    def __init__(self, problem: Problem, series: Series, slices: Slices, moving: Sequence[Fitter]) -> None:
        self.problem, self.series, self.slices, self.moving = problem, series, slices, moving
        self.plan: Any = None
        self.meshes: Any = None

    def posterior(self, slices: Slices, level: int = 0) -> tuple[float, Iterable[Any]]:
        """The E-step: return the log-likelihood, and the smoothed chunks."""
        if not (run := closed_form(slices, self.series, None)):
            # A gap in a parent is an axis, so that its row counts, unless that would take a second mesh.
            parents = {
                name for name in self.series.unknown if slices.network.children[name, 1]
            } | slices.carried
            numbers = [
                name
                for name, _ in slices.numbers((name, 1) for name in self.series.unknown if name in parents)
            ]
            kept = {*self.problem.hidden, *(parents.difference(numbers) if numbers[1:] else parents)}
            formulas = {name for name in kept if slices.network.laws[name, 1].kind is Kind.FORMULA}
            self.plan = self.plan or plan_of(slices, self.series, kept - formulas)
            run = finite_pass(slices, self.plan, Finite(), level, self.meshes)
            self.meshes = run.last.meshes if level == 0 else None
        return float(run.require(self.series).increments.sum()), run.chunks(smooth=True)

    def maximised(self, chunks: Iterable[Any], fitters: Sequence[Fitter]) -> Fits:
        """The M-step of tables, lines and softmaxes."""
        fits, rows = _gathered(
            chunks, [f for f in fitters if f.has_sums], [f for f in fitters if not f.has_sums], draw=False
        )
        return fits | (_learned(self.problem, rows, "gaussian") if rows else {})

    def _law(self, node: Node, cpd: Any) -> Law:
        network = copy(self.slices.network)
        network.terms = {}
        return checked_law(network, node, cpd)

    def state(self, fits: Fits, fitters: Sequence[Fitter] | None = None) -> _State:
        """Take an E-step and an M-step."""
        laws, network = dict[Node, Any](), self.slices.network
        for fitter in self.moving:
            if fitter.has_sums:
                laws.update(fitter.laws(fits[fitter], network))
            else:
                cpd = fits[fitter]
                laws.update(
                    {v: self._law(v, cpd if v == cpd.variable else moved(cpd, -1)) for v in fitter.nodes}
                )
        score, chunks = self.posterior(self.slices.with_laws(laws))
        return _State(fits, score, fits | self.maximised(chunks, fitters or self.moving))

    def plain(self, state: _State) -> tuple[_State, float]:
        """Take one step."""
        state = self.state(state.following)
        return state, state.score

    def leap(self, state: _State) -> tuple[_State, float]:
        """Take one step, and then leap along the path of the last two (Varadhan and Roland's SQUAREM)."""
        second, summed = self.state(state.following), [fitter for fitter in self.moving if fitter.has_sums]
        moves = {own: second.fits[own] - state.fits[own] for own in summed}
        bends = {own: second.following[own] - second.fits[own] - moves[own] for own in summed}
        move, bend = (sum(float(np.square(array).sum()) for array in own.values()) for own in (moves, bends))
        length = min((move / bend) ** 0.5 if bend else 0.0, _LONGEST_LEAP)
        while length > 1.5:
            far = {own: state.fits[own] + 2 * length * moves[own] + length**2 * bends[own] for own in summed}
            with suppress(TooLargeError, ImpossibleEvidenceError):
                if (landed := self.plain(self.state(second.following | far))[0]).score > second.score:
                    return landed, landed.score
            length /= _SHORTER
        return second, second.score


def _stretches(series: Series) -> Series:
    """Return evenly spread parts of a long series, which tell good starts from bad as well as all of it would."""
    if len(series) < 2 * _TRIAL_STRETCHES * _STRETCH_STEPS:
        return series
    firsts = np.linspace(0, len(series) - _STRETCH_STEPS, _TRIAL_STRETCHES).astype(np.intp)
    steps = (firsts[:, None] + np.arange(_STRETCH_STEPS)).ravel()
    values = {name: np.append(np.nan, own[steps + 1]) for name, own in series.values.items()}
    rows = steps if series.rows is None else series.rows[steps]
    return Series(values, series.starts[steps] | np.isin(steps, firsts), series.index[rows])


def _lines(problem: Problem, settled: Fits) -> tuple[_Steps, Climb[_State]]:
    """Climb from the best of several starts, with each CPD that is not `settled` a table, a line or a softmax."""
    settings, rng = problem.settings, np.random.default_rng(problem.settings.seed or 0)
    free = [fitter for fitter in problem.fitters if fitter not in settled]
    # A first slice that is learned from all rows does not maximise the likelihood, so it is held during a climb.
    pooled = [fitter for fitter in free if len(fitter.families) > len(fitter.nodes)]
    moving, short = [fitter for fitter in free if fitter not in pooled], _stretches(problem.series)
    start = partial(guess, problem.static, short, problem.types, problem.anchors, problem.hidden)
    first = start(0, rng)
    even = first._replace(
        shares={name: np.full(own.shape, 1 / len(own)) for name, own in first.shares.items()}
    )
    steps = _Steps(problem, short, None, moving)  # type: ignore[arg-type]
    held, fits = steps.maximised([even], pooled), steps.maximised([first], moving)
    steps.slices = problem.slices(settled | _cpds(held | fits))
    starts = [fits]
    if given := settings.init_cpds:
        cpds = settled | _cpds(held | fits) | _given(problem, given)  # type: ignore[arg-type]
        starts = [steps.maximised(steps.posterior(problem.slices(cpds))[1], moving)]
    elif problem.hidden:
        count = settings.n_init if first.shares else min(settings.n_init, 2)
        starts += [steps.maximised([start(number, rng)], moving) for number in range(1, count)]
    enough, trials = settings.tol / 10, []
    for fits in starts:
        state = steps.state(held | fits)
        trials.append(
            climb(
                steps.plain,
                Climb(state, [state.score]),
                _TRIAL_STEPS * (len(starts) > 1),
                enough * len(short),
            )
        )
    # A later start must do clearly better, so that equal answers keep the first one's labels.
    run = max(trials, key=lambda own: own.trace[-1] - 0.01 * (own is not trials[0]))
    if not run.converged:
        run = climb(steps.leap, run, settings.max_iter, enough * len(short))
    if pooled or short is not problem.series:
        fits = steps.state(run.state.fits, pooled).following if pooled else run.state.fits
        slices = problem.slices(settled | _cpds(fits)) if pooled else steps.slices
        steps = _Steps(problem, problem.series, slices, moving)
        state = steps.state(fits)
        run = climb(steps.leap, Climb(state, [state.score]), settings.max_iter, enough * len(problem.series))
    return steps, run


def _given(problem: Problem, cpds: Mapping[Node, Any]) -> Fits:
    """Return the `init_cpds` by their fitters."""
    fitters = {node: fitter for fitter in problem.fitters for node in fitter.nodes}
    if wrong := [node for node in cpds if node not in fitters]:
        raise ValueError(f"`init_cpds` has {wrong[0]!r}, which is not a node that is learned.")
    return {fitters[v]: cpd if v == fitters[v].nodes[0] else moved(cpd, 1) for v, cpd in cpds.items()}


def _shapes(
    problem: Problem, steps: _Steps, lines: Fits, score: float, shaped: Sequence[Fitter]
) -> Climb[Fits]:
    """Give the `shaped` fitters any shape that the method can, in rounds of EM from the CPDs that are `lines`."""
    settings, count = problem.settings, len(problem.series)
    summed = [fitter for fitter in steps.moving if fitter.has_sums and fitter not in shaped]
    # Only draws need the finer mesh, as they are spread over the widths of its nodes.
    posterior: Callable[[Fits], Any] = lambda cpds: steps.posterior(problem.slices(cpds), level=1)  # noqa: E731
    # Gaps that a line has filled would straighten a shape, so at first a family with enough whole rows has those.
    whole = _gathered([Guess(problem.series)], (), shaped)[1]
    whole = {fitter: rows for fitter, rows in whole.items() if rows and len(rows.weights) >= _FEW_ROWS}

    def step(state: tuple[Fits, Any]) -> tuple[tuple[Fits, Any], float]:
        fits, rows = _gathered(state[1], summed, shaped)
        cpds = (
            state[0]
            | _cpds(fits)
            | _learned(problem, rows | (whole if state[0] is lines else {}), settings.method)
        )
        try:
            found, chunks = posterior(cpds)
        except TooLargeError:
            found, chunks = -np.inf, ()
        return (cpds, chunks), found

    state, first = step((lines, posterior(lines)[1]))
    run = Climb(state, [first], converged=True)
    if first > -np.inf:
        run = climb(step, run, min(_SHAPE_ROUNDS, settings.max_iter), _SHAPE_GAIN * settings.tol * count)
    # A line has the closed form and holds wherever a hidden number wanders, which a shape must be worth giving up.
    has_numbers = any(not problem.types[name].states for name in problem.hidden)
    no_better = run.trace[-1] < score + has_numbers * _CLEARLY_BETTER * count**0.5
    if (
        no_better
        and (has_numbers or first > -np.inf)
        and settings.method in ("auto", "tables")
        and all(f.is_simple for f in shaped)
    ):
        return Climb(lines)
    return Climb(run.state[0], [own for own in run.trace if own > -np.inf])


def _by_em(problem: Problem, settled: Fits) -> Fits:
    """Return the CPD of each fitter, and note the climb on the estimator."""
    settings, (steps, run) = problem.settings, _lines(problem, settled)
    cpds, settings.warm_start_log_likelihoods_ = settled | _cpds(run.state.fits), list(run.trace)
    shaped = [
        fitter
        for fitter in run.state.fits
        if not fitter.is_hidden and any(column.states is None for column in fitter.columns)
        if settings.method != "gaussian" or not fitter.is_simple
    ]
    final = _shapes(problem, steps, cpds, run.state.score, shaped) if shaped else Climb(cpds)
    settings.log_likelihoods_, settings.converged_ = list(final.trace or run.trace), run.converged
    settings.n_iter_ = len(settings.log_likelihoods_)
    settings.bic_ = run.state.score - 0.5 * np.log(len(problem.series)) * sum(
        own.size for own in problem.fitters
    )
    if not run.converged:
        message = f"EM did not converge in {settings.max_iter} steps. Raise `max_iter` or `tol` in HybridEM."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return final.state


def learn(static: Any, data: pd.DataFrame, estimator: Any, groups: Any) -> tuple[dict[Node, Any], list[Node]]:
    """Return the checked CPDs of all nodes of two slices, which are not changed, and the nodes that were learned."""
    problem = read_problem(static, data, estimator, groups)
    settings, unknown = problem.settings, problem.series.unknown
    # A gap in a name with no children says nothing, and a latent leaves its families no rows.
    unsure = {
        name for name in unknown if name in problem.hidden or any(static.succ[name, at] for at in (0, 1))
    }

    def from_whole_rows(fitters: Sequence[Fitter]) -> Fits:
        return _learned(problem, _gathered([Guess(problem.series)], (), fitters)[1], settings.method)

    cpds = from_whole_rows(
        [f for f in problem.fitters if unsure.isdisjoint(name for name, _ in f.families[0])]
    )
    needs_em = len(cpds) < len(problem.fitters)
    try:
        cpds = _by_em(problem, cpds) if needs_em else cpds
    except TooLargeError as error:
        if problem.hidden:
            raise
        warnings.warn(
            f"Each CPD is learned from the steps at which its family is whole. {error}", stacklevel=3
        )
        cpds, needs_em = from_whole_rows(problem.fitters), False
    for fitter, cpd in cpds.items():
        # A line holds however far a series goes, but a table stays as it is past its data.
        if hasattr(cpd, "details") and not isinstance(cpd, GaussianCPD):
            observed = [
                v for v in fitter.families[0] if len((own := problem.types[v[0]]).values) and not own.states
            ]
            cpd.details["seen"] = {node: problem.types[node[0]].reach for node in observed}
    problem.slices(cpds)
    settings.parameters_ = problem.static.cpds[:]
    settings.state_names_ = {
        name: list(own.states.names) for name, own in problem.types.items() if own.states
    }
    if isinstance(estimator, HybridEstimator):
        estimator.parameters_, estimator.state_names_ = settings.parameters_, settings.state_names_
        estimator.em_ = settings if needs_em else None
    return problem.static._cpds, [node for fitter in cpds for node in fitter.nodes]
