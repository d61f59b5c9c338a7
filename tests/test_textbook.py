"""Textbook models of every kind are answered within 2%, with no warning, at default settings."""

import pytest

from benchmarks.classic_networks import build
from benchmarks.textbook import CASES, ask

# Those whose oracles are quick; the benchmark has the rest.
NAMES = [
    "a01_betabin_jeffreys",
    "a01_betabin_n10000",
    "a03_normal_sd1000",
    "a04_meanvar_bugs",
    "a05_schools_centred",
    "a07_weibull_uniform",
    "a08_regress_d3_sd10",
    "a09_trueskill_book3",
    "a10_kalman_nile",
    "a11_stochvol",
    "a13_explife_ef10",
    "b02_redundant_csp",
    "b03_gate3_vote",
    "b04_pert",
    "b05_npv_split",
    "b07_fatigue_T3",
    "b08_limit_split",
    "b09_uniform_product",
    "b09_uniform_triang",
    "b10_root_pareto15",
    "b11_mixture_scipy",
    "b14_detev_max",
    "b15_wildcatter",
    "b16_gaussian_niab44",
    "c03_cancel_sd100",
    "c04_layer_cat",
    "c05_flood_h6",
    "c06_mission_t24",
    "c07_known",
    "c10_cause",
    "c12_pra",
    "c14_survivals_n1e6",
    "c17_cvar",
    "e01_critical",
    "e03_register_n12",
    "e04_orgate_n13",
    "e09_costtable",
    "e11_longsum_n8",
]


@pytest.mark.parametrize("name", NAMES)
def test_case_is_right_with_no_warning(name):
    cpds, questions = CASES[name]()
    model = build(*cpds)
    for question in questions:
        answer = ask(model, question)
        assert answer.messages == []
        assert answer.error < 0.02, (answer.values, question.expected)
