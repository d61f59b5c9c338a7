"""The start of EM: find the hidden classes, and fit smooth CPDs to rows that are completed again and again."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..cpds import RegressionLaw
from ..data import Table
from ..inference.batch import answer_rows
from ..inference.network import Network
from ..learners.auto.clusters import Freedom, tamed
from ..learners.default import fit_families
from ..learners.gaussian import fit_gaussians
from .classes import ClassFinder, Run
from .copula import roughly_filled
from .filling import drawn
from .hidden import ByNode
from .imputation import imputed, selected_by_children
from .problem import Problem
from .reading import nodes_of

CPDs = dict[Hashable, Any]

# Steps after which only the best of the starts goes on, and the most steps for skewed classes.
_TRIAL_STEPS, _ONE_PEAK_STEPS = 15, 30
# The steps that rank split-and-merge moves, the nats that one must gain, and the failures that end them.
_MOVE_STEPS, _MOVE_GAIN, _FAILED_MOVES = 4, 1.0, 2
# Rows for each class on which the starts of a large table are tried.
_TRIAL_ROWS = 1500
# Rounds of filling cells and fitting again, unless the fit is Gaussian and so free of noise.
_FEW_ROUNDS = 3
# Whole rows for each member that a family needs for a first fit of its own.
_ROWS_A_MEMBER = 10
# Draws of each gap for a Gaussian fit, which holds no rows out and so can average over them.
_GAUSSIAN_COPIES = 8
# Nats, for each root of the rows, by which a free fit may lead through chance alone.
_CLEARLY_BETTER = 0.4
# The noise of a draw is far above this error in its posterior.
_DRAW_TOLERANCE = 5e-3


def gaps_meet_regressions(network: Network, table: Table) -> bool:
    """Whether the family of some regression has a gap, which can then only be sampled."""
    gappy = {name for name, column in table.columns.items() if np.isnan(column.values).any()}
    return any(
        isinstance(law, RegressionLaw) and not gappy.isdisjoint([v, *law.parents])
        for v, law in network.laws.items()
    )


class WarmStart:
    """Fits the first CPDs of a problem, with the `settings` of a `HybridEM`.

    Attributes
    ----------
    cpds : dict
    table : Table
        The rows for the exact steps: the problem's own or, where their gaps are too costly to integrate, as
        they were last completed.
    trace : list of float
        The log-likelihood after each step of the search for classes.
    converged : bool
        Whether that search, and the rounds of filling, did.
    bic : float or None
    """

    def __init__(self, settings: Any, problem: Problem, rng: np.random.Generator, progress: tqdm) -> None:
        self.settings, self.problem, self.rng, self.progress = settings, problem, rng, progress
        self.simple, self.table = settings.method == "gaussian", problem.table
        self.trace: list[float] = []
        self.bic: float | None = None
        self.converged = True
        columns = self.table.columns
        self.censored = any(column.censored.any() for column in columns.values())
        numbers = self.table.has_gaps and any(column.states is None for column in columns.values())
        selected = selected_by_children(problem) if numbers else {}
        self.cpds = self._first_fit(selected)
        if not numbers or self._imputation_is_final():
            return
        if gaps_meet_regressions(problem.network(self.cpds), self.table):
            self._refit_by_sampling()
            return
        best, first = self._refit(), self.cpds
        # A regression misses a relation that folds back. Where every kind of row is seen now and then, the
        # likelihood can tell, and whole rows are a second start.
        blind = [name for name in selected if selected[name]]
        if len(blind) < len(selected) and not self.simple:
            self.cpds = self._first_fit(blind)
            if self._refit() < best + _CLEARLY_BETTER * self.table.weights.sum() ** 0.5:
                self.cpds = first

    def _imputation_is_final(self) -> bool:
        """Whether the only gaps are censored cells of leaves, whose regressions have used all that is known."""
        problem = self.problem
        return not (self.simple or problem.hidden) and not any(
            column.empty.any() or (column.censored.any() and problem.model.out_degree(name))
            for name, column in problem.table.columns.items()
        )

    def _first_fit(self, selected: Collection[Hashable]) -> CPDs:
        """Fit each family to its whole rows, once censored cells and the `selected` columns are imputed."""
        problem, table = self.problem, self.problem.table
        observed = [
            [name for name in problem.members(node) if name in table.columns] for node in problem.free
        ]
        if selected or self.censored:
            table = imputed(problem, selected, self.simple)

        def is_scarce(names: list[Hashable]) -> bool:
            whole = np.isfinite(sum((table.columns[name].values for name in names), table.weights))
            return whole.sum() < min(_ROWS_A_MEMBER * len(names), len(whole) / 2)

        scarce = {names[0]: names for names in observed if names and is_scarce(names)}
        if not scarce:
            return self._fit(table, None)
        rough = roughly_filled(table)
        if problem.hidden:
            return self._fit(rough, None)
        self.progress.update()
        return self._tables(
            table, {node: rough.conditional(node, names[1:]) for node, names in scarce.items()}
        )

    def _score(self, network: Network) -> float:
        table = self.table
        logs = answer_rows(network, table.columns, len(table.weights), n_jobs=self.settings.n_jobs)[0]
        return float(table.weights @ np.maximum(logs, -1e6))

    def _refit(self) -> float:
        """Fill the gaps from the last fit and fit again while the likelihood rises, and return it."""
        network = self.problem.network(self.cpds).within(tolerance=_DRAW_TOLERANCE)
        best = self._score(network)
        least = (1 if self.simple else 10) * self.settings.tol * self.table.weights.sum()
        for _ in range(self.settings.max_iter if self.simple else _FEW_ROUNDS - 1):
            cpds = self._fit(drawn(network, self.table, _GAUSSIAN_COPIES if self.simple else 1), network)
            network = self.problem.network(cpds).within(tolerance=_DRAW_TOLERANCE)
            gain = self._score(network) - best
            if gain > 0:
                self.cpds, best = cpds, best + gain
            if gain < least:
                return best
        self.converged &= not self.simple
        return best

    def _refit_by_sampling(self) -> None:
        """Fill the gaps and fit again a few times, with no scores: those would be sampled too."""
        for _ in range(_FEW_ROUNDS - 1):
            network = self.problem.network(self.cpds).within(tolerance=_DRAW_TOLERANCE)
            self.table = drawn(network, self.problem.table, 1)
            self.cpds = self._fit(self.table, network)

    def _fit(self, table: Table, network: Network | None) -> CPDs:
        """Fit every CPD to `table`, with its classes found anew or starting from those of `network`."""
        self.progress.update()
        if not self.problem.hidden:
            return self._tables(table)
        shared = nodes_of(self.problem.model, self.settings.shared_variance, "shared_variance")
        finder = ClassFinder(self.problem, table if self.simple else tamed(table), shared)
        run = self._climb(finder, self._starts(finder, network))
        shaped = not self.simple and finder.continuous
        if network is None:
            self.trace, self.converged = run.trace, run.converged
            price = 0.5 * float(np.log(table.weights.sum()))
            self.bic = run.trace[-1] - price * finder.parameter_count(shaped)
        if shaped:
            finder = ClassFinder(self.problem, table, shared)
            run = replace(run, pilots=finder.maximise(run.shares, Freedom.FREE))
        return self._tables(table, finder.families(run.shares), run.pilots)

    def _tables(self, table: Table, weighted: Mapping | None = None, pilots: Mapping | None = None) -> CPDs:
        settings, problem = self.settings, self.problem
        families = settings.with_priors(problem, problem.families(table, weighted))
        usable = {
            name: pilot for name, pilot in (pilots or {}).items() if name not in (settings.priors or ())
        }
        if self.simple:
            return problem.shared(fit_gaussians(families, settings.n_jobs, usable))
        return problem.shared(
            fit_families(families, False, settings.n_jobs, usable, settings.method == "tables")
        )

    def _starts(self, finder: ClassFinder, network: Network | None) -> list[ByNode]:
        """Return posteriors to start from: those of `network` or of `init_cpds`, or else guesses."""
        given = self.settings.init_cpds if isinstance(self.settings.init_cpds, Mapping) else {}
        fixed = [node for node in finder.parts if node in self.problem.fixed]
        known = [node for node in finder.parts if network or node in given or node in fixed]
        starts = []
        if known:
            # Given CPDs become terms only within a whole network.
            source = network or self.problem.network(
                {**self._tables(finder.table, finder.families(finder.start(self.rng, settle=True))), **given}
            )
            logs = {node: finder.logs_under(node, source) for node in known}
            finder.given = {node: logs[node] for node in fixed}
            starts.append(finder.expect(logs)[0])
        if network or len(known) > len(fixed):
            return starts
        rows = _TRIAL_ROWS * max(states.size for states in self.problem.hidden.values())
        if known or not finder.dense or len(finder.table.weights) < 2 * rows:
            return starts + self._guesses(finder)
        # The first rows tell good starts from bad ones as well as all of them would.
        small = finder.head(rows)
        pilots = self._gaussian_run(small, self._guesses(small)).pilots
        return [finder.expect(finder.logs(pilots, Freedom.GAUSSIAN))[0]]

    def _guesses(self, finder: ClassFinder) -> list[ByNode]:
        return [finder.start(self.rng, settle=at % 2 == 0) for at in range(self.settings.n_init)]

    def _gaussian_run(self, finder: ClassFinder, starts: list[ByNode]) -> Run:
        """Try each start for a few steps, and take the best to its end."""
        most, runs = self.settings.max_iter, []
        # Mixtures cross long plateaus, so the search for classes asks for a smaller gain than the later steps.
        gain, trial = self.settings.tol * finder.table.weights.sum() / 10, min(_TRIAL_STEPS, most)
        for shares in starts:
            runs.append(finder.climb(Run(shares), Freedom.GAUSSIAN, trial, gain))
            self.progress.update(len(runs[-1].trace))
        # A later start must do clearly better, so that equal answers keep the first one's labels.
        run = max(runs, key=lambda own: own.trace[-1] - 0.01 * (own is not runs[0]))
        run = run if run.converged else finder.climb(run, Freedom.GAUSSIAN, most - trial, gain)
        # A single start is one that was given, or found earlier, and its classes keep their places.
        return self._split_and_merge(finder, run, gain) if len(starts) > 1 else run

    def _split_and_merge(self, finder: ClassFinder, run: Run, gain: float) -> Run:
        """Move classes from where two share a cluster to where one covers two, which EM's own steps never do."""
        failures, most = 0, self.settings.max_iter
        while failures < _FAILED_MOVES and (starts := finder.moves(run, failures, self.rng)):
            trials = [
                finder.climb(Run(shares), Freedom.GAUSSIAN, min(_MOVE_STEPS, most), gain) for shares in starts
            ]
            best = max(trials, key=lambda trial: trial.trace[-1])
            best = finder.climb(best, Freedom.GAUSSIAN, min(_TRIAL_STEPS, most), gain)
            self.progress.update(len(best.trace))
            if best.trace[-1] > run.trace[-1] + _MOVE_GAIN:
                run, failures = finder.climb(best, Freedom.GAUSSIAN, most, gain), 0
            else:
                failures += 1
        return run

    def _climb(self, finder: ClassFinder, starts: list[ByNode]) -> Run:
        run, settings = self._gaussian_run(finder, starts), self.settings
        if self.simple or not finder.continuous:
            return run
        steps, gain = min(_ONE_PEAK_STEPS, settings.max_iter), settings.tol * finder.table.weights.sum()
        skewed = finder.climb(run, Freedom.ONE_PEAK, steps, gain)
        return replace(skewed, converged=skewed.converged or run.converged)
