"""Every public member of pgmpy's networks, factors and CPDs: ours gives pgmpy's result, or says why it cannot."""

import inspect

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.base import DAG
from pgmpy.factors.discrete import DiscreteFactor, JointProbabilityDistribution, TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork, MoTBFCPD, MoTBFFactor
from pgmpy_motbf.factors.algebra import from_discrete

STATES = {"c": ["lo", "mid", "hi"], "a": ["no", "yes"], "b": ["u", "v"]}
SIZES = {name: len(states) for name, states in STATES.items()}
OTHER = DiscreteFactor(["a"], [2], [0.5, 4.0], {"a": STATES["a"]})
ROWS = pd.DataFrame(
    {v: np.random.default_rng(at).choice(names, 40) for at, (v, names) in enumerate(STATES.items())}
)


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def table(variable="c", parents=("a", "b")):
    names = {name: STATES[name] for name in (variable, *parents)}
    return TabularCPD.get_random(variable, list(parents), SIZES, names, seed=len(parents))


def stock_network():
    model = DiscreteBayesianNetwork([("a", "c"), ("b", "c")], exposures={"a"}, outcomes={"c"})
    model.add_cpds(table("a", ()), table("b", ()), table())
    return model


def plain(value):
    """Return what can be compared of a result, whichever package made it."""
    if isinstance(value, MoTBFFactor | DiscreteFactor):
        order = sorted(value.variables)
        entries = np.transpose(value.values, [value.variables.index(v) for v in order])
        return getattr(value, "variable", None), {v: value.state_names[v] for v in order}, plain(entries)
    if isinstance(value, nx.Graph):
        factors = getattr(value, "cpds", None) or getattr(value, "factors", [])
        edges = value.edges if value.is_directed() else map(frozenset, value.edges)
        roles = getattr(value, "get_role_dict", dict)()
        if not value.is_directed() and isinstance(next(iter(value)), tuple):
            return set(map(frozenset, value)), plain(factors)
        return set(value), set(edges), roles, sorted(map(plain, factors), key=str)
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("list")), list(value.index)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray) and np.shape(
        value if isinstance(value, np.ndarray) else [0]
    ):
        return [plain(item) for item in value]
    if inspect.isgenerator(value):
        return list(value)
    return round(float(value), 10) if isinstance(value, float | np.ndarray) else value


def use(subject, name, arguments):
    member = getattr(subject, name)
    if isinstance(arguments, dict):
        return member(**arguments)
    return member if arguments is None else member(*arguments)


FACTOR_CALLS = {
    **dict.fromkeys(["values", "cardinality", "variables", "state_names", "name_to_no", "no_to_name"]),
    **dict.fromkeys(["scope", "copy", "identity_factor", "normalize"], ()),
    **dict.fromkeys(["product", "sum", "divide"], (OTHER,)),
    **dict.fromkeys(["marginalize", "maximize", "get_cardinality"], (["a"],)),
    "assignment": ([1, 7],),
    "get_state_names": ("a", 1),
    "get_state_no": ("a", "yes"),
    "get_value": {"c": "mid", "a": "yes", "b": "u"},
    "reduce": ([("a", "yes")], True, False),
}
CPD_CALLS = {
    **FACTOR_CALLS,
    **dict.fromkeys(["variable", "variable_card"]),
    **dict.fromkeys(["get_evidence", "get_values", "is_valid_cpd", "to_dataframe", "to_factor"], ()),
    "get_random": ("c", ["a"], SIZES, {}, 0),
    "get_uniform": ("c", ["a"], SIZES),
    "reorder_parents": (["b", "a"], False),
}
NEVER = {"set_value", "store_state_names", "add_state_names", "del_state_names"}
NETWORK_CALLS = {
    **dict.fromkeys(["cpds", "states", "latents", "observed", "exposures", "outcomes"]),
    **dict.fromkeys(
        """check_model get_cpds get_cardinality get_immoralities get_independencies get_leaves get_roots get_stats
        get_role_dict in_degree_iter out_degree_iter is_valid_causal_structure moralize to_dagitty to_lavaan
        to_pdag to_markov_model to_junction_tree""".split(),  # noqa: SIM905
        (),
    ),
    **dict.fromkeys(
        """active_trail_nodes get_ancestors get_ancestral_graph get_children get_markov_blanket get_parents
        local_independencies remove_cpds remove_node remove_nodes_from""".split(),  # noqa: SIM905
        ("a",),
    ),
    **dict.fromkeys(["get_role", "has_role"], ("outcomes",)),
    **dict.fromkeys(["is_dconnected", "minimal_dseparator"], ("a", "b")),
    "add_cpds": (TabularCPD("a", 2, [[0.1], [0.9]], state_names={"a": STATES["a"]}),),
    "add_edge": {"u": "a", "v": "b", "w": 2},
    "add_edges_from": ([("a", "b")],),
    "do": (["c"], True),
    "edge_strength": (ROWS, None, "chi_square"),
    "fit_update": (ROWS, 10),
    "from_dagitty": ("dag { a -> b }",),
    "from_lavaan": ("b ~ a",),
    "get_random": {"n_nodes": 4, "n_states": 3, "seed": 0},
    "get_random_cpds": {"n_states": SIZES, "seed": 0},
    "get_state_probability": ({"c": "hi", "a": "no"},),
    "is_iequivalent": (DAG([("a", "c"), ("b", "c")]),),
    "is_imap": (JointProbabilityDistribution(list("cab"), [3, 2, 2], np.full(12, 1 / 12)),),
    "predict_probability": (ROWS[["a", "c"]][:3],),
    "with_role": ("latents", "b", True),
    "without_role": ("outcomes", None, True),
}
# Tested where their results are; or inherited as they are, and needing other packages; or an empty stub in pgmpy.
ELSEWHERE = {"copy", "fit", "load", "predict", "save", "simulate", "get_roles", "to_daft", "to_graphviz"}
STUBS = {"get_factorized_product"}


def test_no_member_of_pgmpy_is_left_out():
    assert public(table().to_factor()) <= {*FACTOR_CALLS, *NEVER, "sample", "is_valid_cpd"}
    assert public(table()) <= {*CPD_CALLS, *NEVER, "sample", "to_csv"}
    assert public(DiscreteBayesianNetwork) - public(nx.DiGraph) <= {*NETWORK_CALLS, *ELSEWHERE, *STUBS}
    assert public(DiscreteBayesianNetwork) - STUBS <= public(HybridBayesianNetwork)


@pytest.mark.parametrize(
    ("stock", "ours"),
    [(DiscreteFactor, MoTBFFactor), (TabularCPD, MoTBFCPD), (DiscreteBayesianNetwork, HybridBayesianNetwork)],
)
def test_arguments_have_pgmpys_names(stock, ours):
    # `predict` gives each cell its own best guess, by the one algorithm that there is.
    for name in public(stock) - STUBS - {"predict"}:
        if inspect.isfunction(getattr(stock, name)) and inspect.isfunction(getattr(ours, name)):
            theirs, taken = (set(inspect.signature(getattr(kind, name)).parameters) for kind in (stock, ours))
            assert theirs - {"kwargs"} <= taken, name


@pytest.mark.parametrize("name", FACTOR_CALLS)
def test_a_discrete_factor_acts_as_pgmpys(name):
    stock = table().to_factor()
    ours = MoTBFFactor([from_discrete(stock)])
    assert plain(use(ours, name, FACTOR_CALLS[name])) == plain(use(stock, name, FACTOR_CALLS[name]))
    assert plain(ours) == plain(stock)


@pytest.mark.parametrize("name", CPD_CALLS)
def test_a_discrete_cpd_acts_as_pgmpys(name):
    stock = table()
    ours = MoTBFCPD("c", [from_discrete(stock)])
    assert plain(use(ours, name, CPD_CALLS[name])) == plain(use(stock, name, CPD_CALLS[name]))
    assert plain(ours) == plain(stock)


def test_a_discrete_cpd_is_reordered_and_written_as_pgmpys(tmp_path):
    stock = table()
    ours = MoTBFCPD("c", [from_discrete(stock)])
    ours.to_csv(tmp_path / "ours.csv")
    stock.to_csv(tmp_path / "stock.csv")
    assert (tmp_path / "ours.csv").read_text() == (tmp_path / "stock.csv").read_text()
    assert plain(ours.reorder_parents(["b", "a"])) == plain(stock.reorder_parents(["b", "a"]))
    assert ours.variables == stock.variables and plain(ours.values) == plain(stock.values)


@pytest.mark.parametrize("name", NETWORK_CALLS)
def test_a_discrete_network_acts_as_pgmpys(name):
    stock = stock_network()
    ours = HybridBayesianNetwork.from_pgmpy(stock)
    found, expected = (use(model, name, NETWORK_CALLS[name]) for model in (ours, stock))
    if name.endswith("_iter") or name == "get_markov_blanket":
        found, expected = sorted(found), sorted(expected)
    assert plain(found) == plain(expected)
    assert plain(ours) == plain(stock)


def polynomial():
    return MoTBFCPD.from_sympy("x", {"no": 1, "yes": 1}, ["a"], {"x": (0, 1)}, {"a": STATES["a"]})


def gaussian():
    return GaussianCPD("x", [[0], [3]], [1, 2], state_names={"a": STATES["a"]})


@pytest.mark.parametrize("build", [polynomial, gaussian])
def test_a_continuous_cpd_answers_or_gives_a_way_out(build):
    calls = {
        **dict.fromkeys(public(table()), ()),
        **CPD_CALLS,
        **dict.fromkeys(["product", "sum", "divide"], (OTHER, False)),
        **dict.fromkeys(["marginalize", "maximize"], (["a"], False)),
        "get_value": {"x": 0.5, "a": "no"},
        "get_random": ("x", []),
        "reorder_parents": (["a"],),
    }
    refused = set()
    for name, arguments in calls.items():
        cpd = build()
        try:
            use(cpd, name, arguments)
        except (AttributeError, TypeError, ValueError) as error:
            assert "`" in str(error) or "use TabularCPD" in str(error), name
            assert cpd == build()
            refused.add(name)
    tables = {"values", "cardinality", "variable_card", "assignment", "get_values", "to_dataframe", "to_csv"}
    of_gaussians = {"get_uniform", "reorder_parents"} if build is gaussian else set()
    assert refused == NEVER | tables | of_gaussians | {"maximize", "sample"}


@pytest.mark.parametrize(
    ("name", "arguments"), [("to_markov_model", ()), ("to_junction_tree", ()), ("is_imap", [0])]
)
def test_a_continuous_network_is_sent_to_its_bins(name, arguments):
    model = HybridBayesianNetwork([("a", "x")])
    model.add_cpds(table("a", ()), polynomial())
    with pytest.raises(ValueError, match=r"\['x'\] are continuous.*to_discrete"):
        use(model, name, arguments)
