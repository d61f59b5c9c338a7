import pytest

from benchmarks.suite import SPECS, load
from pgmpy_motbf import HybridBayesianNetwork

# Held-out nats a row, as docs/benchmarks.md has them.
SCORES = {
    "faithful": -4.105,
    "penguins": -15.965,
    "diamonds": -13.334,
    "quakes": -14.936,
    "auto": -17.261,
    "bdims": -20.195,
    "flchain": -5.908,
    "nycweather": -13.736,
    "gapminder": -31.375,
    "wavesurge": -1.122,
    "brca": -1.834,
    "budgetfood": -19.650,
}


@pytest.mark.parametrize("table", SPECS)
def test_the_twelve_tables_keep_their_scores(table):
    train, test, edges = load(SPECS[table])
    score = HybridBayesianNetwork(edges).fit(train).score_samples(test).mean()
    assert score == pytest.approx(SCORES[table], abs=0.03)
