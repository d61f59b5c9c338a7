import pytest

from benchmarks.suite import SPECS, load
from pgmpy_motbf import HybridBayesianNetwork

# Held-out nats a row, as docs/benchmarks.md has them.
SCORES = {
    "faithful": -4.104,
    "penguins": -15.973,
    "diamonds": -13.332,
    "quakes": -14.935,
    "auto": -17.275,
    "bdims": -20.189,
    "flchain": -5.911,
    "nycweather": -13.739,
    "gapminder": -31.385,
    "wavesurge": -1.122,
    "brca": -1.695,
    "budgetfood": -19.650,
}


@pytest.mark.parametrize("table", SPECS)
def test_the_twelve_tables_keep_their_scores(table):
    train, test, edges = load(SPECS[table])
    score = HybridBayesianNetwork(edges).fit(train).score_samples(test).mean()
    assert score == pytest.approx(SCORES[table], abs=0.03)
