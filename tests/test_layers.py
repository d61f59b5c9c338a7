"""Imports point one way, and the slow libraries are loaded only when they are used."""

import ast
import subprocess
import sys
from pathlib import Path

import networkx as nx

import pgmpy_motbf

PACKAGE = Path(pgmpy_motbf.__file__).parent
LAYERS = """limits bases engine data tables symbolic plotting factors cpds projection inference learners estimators
saving model structure dynamic analysis causal wrappers handover __init__ __main__""".split()  # noqa: SIM905


def imports():
    """Yield each module and one of ours that it imports, as tuples of names."""
    for path in PACKAGE.rglob("*.py"):
        module = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = module[: -node.level] + tuple(node.module.split(".") if node.module else ())
                for name in node.names:
                    inner = PACKAGE.joinpath(*base, name.name)
                    yield (
                        module,
                        (*base, name.name) if inner.is_dir() or inner.with_suffix(".py").exists() else base,
                    )


def test_each_layer_imports_only_earlier_ones():
    pairs = [(module, other) for module, other in imports() if other]
    assert len(pairs) > 300
    assert [
        (module, other) for module, other in pairs if LAYERS.index(other[0]) > LAYERS.index(module[0])
    ] == []


def test_no_modules_import_one_another():
    graph = nx.DiGraph(
        (module[:-1] if module[-1] == "__init__" else module, other) for module, other in imports()
    )
    assert list(nx.simple_cycles(graph)) == []


def test_importing_loads_no_slow_library_beyond_pgmpys():
    code = "import sys, pgmpy.inference; old = set(sys.modules); import pgmpy_motbf; print(*set(sys.modules) - old)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    ).stdout.split()
    assert "pgmpy_motbf" in loaded and {"sympy", "cvxpy", "matplotlib", "numba"}.isdisjoint(loaded)
