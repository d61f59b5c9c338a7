"""The network that users build, fit and ask.

Start at `network`, whose one class has every public method. Each calls plain functions in one of these files:
`graph` (edits, copies and the check), `fitting`, `prediction`, `intervention`, `simulation`, `noise` (residuals and
counterfactuals), `binning`, `display` and `storage`. There a `model` is a `HybridBayesianNetwork`, and a `network` is
its checked form, on which inference works.
"""

from .network import HybridBayesianNetwork

__all__ = ["HybridBayesianNetwork"]
