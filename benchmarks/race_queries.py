"""The operations on a fitted network, beside peers on ten bins a variable or more."""

import tempfile
from functools import partial

import numpy as np
import pandas as pd
import pyagrum as gum
from matplotlib.figure import Figure
from pgmpy.inference import ApproxInference, BeliefPropagation, VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from race import agrum_posteriors, as_pyagrum, race
from suite import SPECS, load

from pgmpy_motbf import HybridBayesianNetwork, MoTBFFactor

PGMPY, AGRUM = "pgmpy, bins", "pyAgrum, bins"
CASES = 20


def each(ask, variables, cases, **options):
    """Return a function that asks one question with each evidence in turn, since its time may depend on the values."""
    return lambda: [ask(variables, evidence, **options) for evidence in cases]


class Penguins:
    """The penguin network, as ours and on bins."""

    def __init__(self):
        train, self.test, edges = load(SPECS["penguins"])
        self.train = train
        self.model = HybridBayesianNetwork(edges).fit(train)
        self.cuts = {
            c: [-np.inf, *train[c].quantile(np.arange(1, 10) / 10), np.inf] for c in self.model.domains
        }
        self.stock = DiscreteBayesianNetwork(edges).fit(self.binned(train))
        for cpd in self.stock.cpds:
            cpd.values += 0.01
            cpd.normalize()
        self.agrum, seen = as_pyagrum(self.stock), ["bill_length_mm", "flipper_length_mm"]
        self.cases, self.coded_cases = (
            rows[seen].head(CASES).to_dict("records") for rows in (self.test, self.binned(self.test))
        )
        self.evidence, self.coded = self.cases[0], self.coded_cases[0]
        self.others = [node for node in self.model if node not in seen]

    def binned(self, data):
        return data.assign(**{c: pd.cut(data[c], cuts, labels=False) for c, cuts in self.cuts.items()})

    def agrum_loop(self, rows):
        engine, answers = gum.LazyPropagation(self.agrum), []
        engine.addTarget("species")
        for row in self.binned(rows).astype(dict.fromkeys(self.cuts, "Int64")).to_dict("records"):
            engine.setEvidence({name: str(value) for name, value in row.items() if pd.notna(value)})
            answers.append(engine.posterior("species").toarray())
        return np.array(answers)

    def queries(self):
        model, stock, evidence, coded, others = self.model, self.stock, self.evidence, self.coded, self.others
        warm, peer, target = VariableElimination(model), VariableElimination(stock), ["body_mass_g"]
        peers = {PGMPY: lambda: VariableElimination(stock.copy()).query(target, coded)}
        race(
            "first query of a copy",
            "penguins",
            lambda: VariableElimination(model.copy()).query(target, evidence),
            peers,
        )
        agrum, cases, codes = partial(agrum_posteriors, self.agrum), self.cases, self.coded_cases
        peers = {PGMPY: each(peer.query, target, codes), AGRUM: each(agrum, target, codes)}
        race(f"{CASES} repeated queries", "penguins", each(warm.query, target, cases), peers)
        ours = each(BeliefPropagation(model).query, others, cases, joint=False)
        race(f"{CASES} of all marginals", "penguins", ours, {AGRUM: each(agrum, others, codes)})
        peers = {PGMPY: each(peer.map_query, others, codes)}
        race(f"{CASES} modes of five nodes", "penguins", each(warm.map_query, others, cases), peers)
        race("mutual_information", "penguins", lambda: warm.mutual_information("species"))
        sampler, peers = (
            ApproxInference(model),
            {PGMPY: lambda: ApproxInference(stock).query(["sex"], evidence=coded)},
        )
        race(
            "ApproxInference, 10,000 draws",
            "penguins",
            lambda: sampler.query(["sex"], evidence=evidence),
            peers,
        )

    def finer_bins(self, bins):
        """Race peers on even bins of the fitted model itself, and say how far their answers are from its own."""
        edges = {
            c: np.linspace(self.train[c].min(), self.train[c].max(), bins + 1).tolist() for c in self.cuts
        }
        stock, exact = self.model.to_discrete(edges), VariableElimination(self.model)
        spans, peer = stock.graph["bins"], VariableElimination(stock)
        agrum, cases, others = partial(agrum_posteriors, as_pyagrum(stock)), self.cases, self.others
        codes = [
            {v: next(name for name, span in spans[v].items() if x in span) for v, x in evidence.items()}
            for evidence in cases
        ]
        mass, size = "body_mass_g", f"{bins} bins"

        def cdf_gap(ours, theirs):
            ends = [span.right for span in spans[mass].values()]
            gaps = [np.abs(own.cdf(ends) - np.cumsum(binned)).max() for own, (binned,) in zip(ours, theirs)]
            return f"its cdf is off by {np.median(gaps):.0e} in the median"

        def mode_gap(ours, theirs):
            reaches = []
            for own, binned, evidence in zip(ours, theirs, cases):
                span, sd = spans[mass][binned[mass]], exact.query([mass], evidence).std()
                reaches.append(max(own[mass] - span.left, span.right - own[mass]) / sd)
            return f"its bin reaches {np.median(reaches):.2f} sd from the mode"

        peers = {AGRUM: each(agrum, [mass], codes)}
        race(f"{CASES} repeated queries", size, each(exact.query, [mass], cases), peers, cdf_gap)
        peers = {AGRUM: each(agrum, others, codes)}
        race(f"{CASES} of all marginals", size, each(exact.query, others, cases, joint=False), peers)
        peers = {PGMPY: each(peer.map_query, others, codes)}
        race(f"{CASES} modes of five nodes", size, each(exact.map_query, others, cases), peers, mode_gap)

    def tables(self, count):
        sample, size = (
            self.test.sample(count, replace=True, random_state=0, ignore_index=True),
            f"{count:,} rows",
        )
        # Repeats of a row would be answered once.
        sample[list(self.cuts)] *= np.random.default_rng(0).normal(1, 1e-3, (count, len(self.cuts)))
        rows, truth = sample.drop(columns="species"), (np.arange(count), sample.species.cat.codes)
        gappy = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)

        def losses(*both):
            return "log-loss {:.3f} against {:.3f}".format(
                *(-np.log(np.asarray(answer)[truth]).mean() for answer in both)
            )

        for name, table in ("predict_probability", rows), ("the same, a fifth of cells empty", gappy):
            ours = partial(self.model.predict_probability, table)
            race(name, size, ours, {AGRUM: partial(self.agrum_loop, table)}, losses)
        race("predict those cells", size, lambda: self.model.predict(gappy))
        race("predict_interval", size, lambda: self.model.predict_interval(rows.drop(columns="body_mass_g")))
        race("score_samples", size, lambda: self.model.score_samples(sample))
        peers = {PGMPY: lambda: self.stock.simulate(count, evidence=self.coded)}
        race(
            "simulate, with evidence", size, lambda: self.model.simulate(count, evidence=self.evidence), peers
        )

    def draws(self, count):
        mass, size = (
            VariableElimination(self.model).query(["body_mass_g"], self.evidence),
            f"{count:,} points",
        )
        peers = {PGMPY: lambda: self.stock.simulate(count)}
        race("simulate", f"{count:,} rows", lambda: self.model.simulate(count), peers)
        points = race("ppf", size, lambda: mass.ppf(np.linspace(0.001, 0.999, count)))
        race("cdf", size, lambda: mass.cdf(points))
        race("pdf", size, lambda: mass.pdf(points))

    def outputs(self):
        model, mass = self.model, VariableElimination(self.model).query(["body_mass_g"], self.evidence)
        formula = race("to_sympy", "a posterior", mass.to_sympy)
        race("from_sympy", "a posterior", lambda: MoTBFFactor.from_sympy(formula))
        race("plot", "a posterior", lambda: mass.plot(ax=Figure().subplots()))
        race("plot", "the network", lambda: model.plot(self.evidence, ax=Figure().subplots()))
        race("to_discrete", "penguins", model.to_discrete)
        with tempfile.TemporaryDirectory() as folder:
            saved, bif = f"{folder}/model.motbf", f"{folder}/model.bif"
            race("save", "penguins", lambda: model.save(saved), {"pgmpy, BIF": lambda: self.stock.save(bif)})
            race("load", "penguins", lambda: model.load(saved), {"pgmpy, BIF": lambda: self.stock.load(bif)})


def run():
    penguins = Penguins()
    penguins.queries()
    for bins in 20, 50, 100:
        penguins.finer_bins(bins)
    for count in 2000, 20_000:
        penguins.tables(count)
        penguins.draws(50 * count)
    penguins.outputs()
