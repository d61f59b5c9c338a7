"""Writing distributions as polynomials, and the learned CPDs that do so on demand.

- A law over its prior, for `to_motbf`: read `tables`. It places knots by `refinement`, finds coefficients by
  `deconvolve`, and reduces many parents to one index by `sums`.
- A posterior: on quadrature's `mesh`, from Gaussians (`normals`), or from weighted `draws`.
- `GaussianCPD` (`gaussian`) and `RegressionCPD` (`regression`) share `on_demand`; `renaming` serves all CPDs.
- `surrogates` fits Gaussian `clusters` to a table, for the sampler.
"""

from .deconvolve import bin_edges, bin_matrix, collocation, deconvolve, greville_points

__all__ = ["bin_edges", "bin_matrix", "collocation", "deconvolve", "greville_points"]
