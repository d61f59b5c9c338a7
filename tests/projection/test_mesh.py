"""The refinement of quadrature's mesh, against SciPy's distribution functions."""

import numpy as np
import pytest
from scipy import stats

from pgmpy_motbf.bases import REAL, Cells, Stretch, gauss_nodes
from pgmpy_motbf.projection.mesh import Mesh, never_negative


def refined_for(law, tolerance, edges=(0.0, 1.0, 2.0)):
    mesh = Mesh(np.array(edges), np.empty(0), Stretch(*law.support(), 1.0, 1.0))
    for _ in range(40):
        logs = law.logpdf(mesh.nodes)
        density = np.exp(logs - logs.max())
        with np.errstate(all="ignore"):
            finer = mesh.refined((density / (density @ mesh.weights))[None], tolerance, 1e-12, logs)
        if finer is mesh:
            return mesh
        mesh = finer
    raise AssertionError("The mesh did not settle.")


def misplaced(mesh, law):
    x, weights = (part.ravel() for part in gauss_nodes(mesh.edges, 60))
    return np.abs(mesh.basis(REAL).design(x) @ law.pdf(mesh.nodes) - law.pdf(x)) @ weights


@pytest.mark.parametrize(
    "law",
    [stats.norm(30, 3), stats.norm(0.7, 1e-4), stats.gamma(0.5), stats.t(2), stats.laplace(0.3)],
    ids=["elsewhere", "narrow", "pole", "heavy", "kink"],
)
def test_a_mesh_finds_the_mass_and_holds_it(law):
    mesh = refined_for(law, 1e-5)
    assert law.cdf(mesh.edges[0]) + law.sf(mesh.edges[-1]) < 1e-10
    assert misplaced(mesh, law) < 1e-5 and len(mesh.edges) < 150


def test_the_estimate_is_the_two_highest_terms_and_bounds_the_error():
    mesh = Mesh(np.array([-1.0, 1.0]), np.empty(0), Stretch(-np.inf, np.inf, 0.0, 1.0))
    series = np.polynomial.Legendre([5, 1, 1, 1, 1, 1, 0.3, -0.2])
    assert mesh.errors(series(mesh.nodes)[None])[0] == pytest.approx(2 * (0.3 + 0.2))
    for law in stats.laplace(0.2), stats.norm(0, 0.3):
        assert misplaced(mesh, law) < mesh.errors(law.pdf(mesh.nodes)[None])[0].sum()


def test_a_jump_that_no_node_of_its_cell_sees_is_found():
    law = stats.rv_histogram(([1.0, 3.0], [0.0, 1.01, 2.0]), density=True)
    assert misplaced(refined_for(law, 1e-5), law) < 1e-4


def test_a_dip_below_zero_is_lifted_and_the_mass_is_kept():
    cells, x = Cells(np.array([0.0, 1.0, 2.0]), 8), np.linspace(0, 2, 2001)
    values = np.where(cells.nodes < 0.5, 0.0, cells.nodes)
    lifted = never_negative(values)
    assert (cells.design(x) @ values.ravel()).min() < 0 <= (cells.design(x) @ lifted.ravel()).min()
    assert lifted.ravel() @ cells.integrals == pytest.approx(values.ravel() @ cells.integrals)
    assert (lifted[1] == values[1]).all()
