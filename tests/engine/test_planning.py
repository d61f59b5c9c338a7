"""Reconfigured and sliced plans, and banded matrices, against plain arithmetic."""

import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgmpy_motbf import TooLargeError, VariableElimination
from pgmpy_motbf.bases import Splines, States
from pgmpy_motbf.engine import ROW_AXIS, ROWS, Integrator, Job, Term, compiler, passes, search
from pgmpy_motbf.engine.banded import Banded
from pgmpy_motbf.engine.buckets import eliminate, elimination_turns
from tests.networks import BruteForce, network_of, random_splines, random_term

SCOPES = ["xA", "yxA", "zxy", "Bzy", "wBx", "wyz", "x"]


def tangle(seed, cells=2):
    rng = np.random.default_rng(seed)

    def axis(name):
        return States("abc") if name.isupper() else random_splines(rng, cells, rng.integers(1, 3))

    return [random_term(rng, scope, [axis(name) for name in scope]) for scope in SCOPES]


@pytest.mark.parametrize("scale", [1.0, 1e-60])
@pytest.mark.parametrize("seed", range(3))
def test_reconfigured_plans_in_tiny_slices(monkeypatch, seed, scale):
    monkeypatch.setattr(search, "_ROUND_COST", 0)
    monkeypatch.setattr(passes, "_SLICE_ENTRIES", 20)
    terms, integrator = tangle(seed, cells=3), Integrator()
    brute, rows = BruteForce(terms), np.random.default_rng(seed).random((5, 3))
    terms = [term.with_coefs(term.coefs * scale) for term in terms]
    assert any(isinstance(step, passes.Sliced) for step in integrator.compiler.program(terms, Job())._one_row)
    assert integrator.integrate(terms, "AB").term.coefs == pytest.approx(brute.posterior("A", "B"))
    found = integrator.solve(
        [*terms, Term((ROWS, "A"), (ROW_AXIS, States("abc")), rows)], Job(marginals=("A", "B"))
    )
    totals = rows @ brute.masses("A", "B")
    assert found.log_total - len(terms) * np.log(scale) == pytest.approx(np.log(totals.sum(axis=1)))
    assert found.terms[1].coefs == pytest.approx(totals / totals.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("seed", range(3))
def test_the_search_rivals_the_best_of_all_elimination_orders(seed):
    terms, make = tangle(seed, cells=8), Integrator().compiler.program
    best = min(make(terms, Job(keep=("A",), order=order)).plan.cost for order in permutations("xyzwB"))
    assert make(terms, Job(keep=("A",))).plan.cost < 1.3 * best


def test_slices_keep_a_wide_job_within_a_small_budget():
    rng, axis = np.random.default_rng(0), States(range(60))
    terms = [
        random_term(rng, scope, [axis] * 2)
        for scope in ("ab", "ac", "ad", "bc", "bd", "cd", "ae", "be", "ce", "de")
    ]
    expected = np.einsum(
        "ab,ac,ad,bc,bd,cd,ae,be,ce,de", *(term.coefs for term in terms), optimize=("greedy", 2e7)
    )
    tracemalloc.start()
    log_total = Integrator(max_memory=3e7).integrate(terms).log_total
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert log_total == pytest.approx(np.log(expected)) and peak < 3e7 < 8 * 60**4
    with pytest.raises(TooLargeError, match="GB"):
        Integrator(max_memory=3e6).integrate(terms)


def test_rules_for_ever_new_partitions_are_forgotten(monkeypatch):
    monkeypatch.setattr(compiler, "_MAX_REMEMBERED", 2_000_000)
    fine, integrator = Splines(np.linspace(0, 1, 100)), Integrator()
    flat = Term(("x",), (fine,), np.ones(fine.size))
    tracemalloc.start()
    for end in np.linspace(0.5, 1, 100):
        below = Term(("x",), (Splines([0, end], 0),), np.ones(1))
        assert np.exp(integrator.integrate([flat, flat, below]).log_total) == pytest.approx(end)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 4_000_000


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(4, 120), st.integers(0, 2), st.data())
def test_a_banded_matrix_acts_as_its_dense_form(rows, columns, at, data):
    rng = np.random.default_rng(rows)
    index = np.sort(rng.integers(columns - 3, size=rows))[:, None] + np.arange(4)
    values, dense = rng.normal(size=index.shape), np.zeros((rows, columns))
    np.put_along_axis(dense, index, values, axis=1)
    banded = Banded.from_local(index, values, columns) if data.draw(st.booleans()) else Banded.of(dense)
    for side in data.draw(st.lists(st.integers(0, 2), max_size=3)):
        if side == 2:
            banded, dense = banded.transposed, dense.T
        else:
            start = data.draw(st.integers(0, dense.shape[side] - 1))
            part = slice(start, start + data.draw(st.integers(1, 100)))
            banded, dense = banded.cut(side, part), dense[(slice(None),) * side + (part,)]
    array = np.moveaxis(rng.normal(size=(dense.shape[1], 2, 3)), 0, at)
    assert np.array_equal(banded.dense, dense)
    np.testing.assert_allclose(
        banded.along(array, at), np.moveaxis(np.tensordot(dense, array, (1, at)), 0, at), atol=1e-12
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(0, 3))
def test_buckets_in_one_order_for_any_question_agree_with_einsum(seed, kept):
    rng, names = np.random.default_rng(seed), list("ABCDEFG")
    axes = {name: States(range(rng.integers(1, 5))) for name in names}
    scopes = ["".join([name, *rng.permutation(names[:at])[:2]]) for at, name in enumerate(names)]
    terms = [random_term(rng, scope, [axes[name] for name in scope]) for scope in scopes]
    keep, used = rng.permutation(names[:5])[:kept].tolist(), [*terms[:5], terms[6]]
    wanted = np.einsum(
        ",".join([*scopes[:5], scopes[6]]) + "->" + "".join(keep), *(term.coefs for term in used)
    )
    assert eliminate(used, keep, elimination_turns(terms)) == pytest.approx(wanted, rel=1e-12)


def test_small_discrete_tables_need_no_plan_unless_their_product_underflows(monkeypatch):
    coin, tosses = States("ht"), range(400)
    tables = {t: [Term((t, t - 1), (coin, coin), np.array([[0.9, 0.1], [0.1, 0.9]]))] for t in tosses[1:]}
    inference = VariableElimination(network_of({0: [Term((0,), (coin,), np.full(2, 0.5))], **tables}))
    flips = {t: "ht"[t % 2] for t in tosses}
    assert inference.log_evidence(flips) == pytest.approx(np.log(0.5) + 399 * np.log(0.1))
    monkeypatch.setattr(compiler.Compiler, "program", None)
    assert inference.query([2], {0: "h"}).values == pytest.approx([0.82, 0.18])
