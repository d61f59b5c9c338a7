"""Continuous nodes for pgmpy: any density shape, any graph, exact answers."""

import warnings

with warnings.catch_warnings():
    # pgmpy warns here about its own use of a module that it has deprecated; users can do nothing about it.
    warnings.filterwarnings("ignore", "`pgmpy.estimators", FutureWarning)
    import pgmpy.inference  # noqa: F401

from .analysis import bootstrap, pool_estimates
from .bases import UnresolvedWarning
from .causal import OverlapWarning, causal_effect
from .cpds import DeterministicCPD, DistributionCPD
from .dynamic import DynamicHybridNetwork
from .estimators import HybridEM, HybridEstimator
from .estimators.densities import learn_conditional, learn_joint, learn_marginal
from .factors import MoTBFCPD, MoTBFFactor
from .handover import install
from .inference import ApproxInference, BeliefPropagation, CausalInference, VariableElimination
from .inference.evidence import ExtrapolationWarning
from .inference.question import ImpossibleEvidenceError, UnresolvedEvidenceError
from .limits import TooLargeError
from .model import HybridBayesianNetwork
from .projection.gaussian import GaussianCPD
from .projection.regression import RegressionCPD
from .structure import HybridBIC, edge_weight, learn_network
from .wrappers import MoTBFClassifier, MoTBFRegressor

install()

__version__ = "0.2.0"
__all__ = [
    "ApproxInference",
    "BeliefPropagation",
    "CausalInference",
    "DeterministicCPD",
    "DistributionCPD",
    "DynamicHybridNetwork",
    "ExtrapolationWarning",
    "GaussianCPD",
    "HybridBIC",
    "HybridBayesianNetwork",
    "HybridEM",
    "HybridEstimator",
    "ImpossibleEvidenceError",
    "MoTBFCPD",
    "MoTBFClassifier",
    "MoTBFFactor",
    "MoTBFRegressor",
    "OverlapWarning",
    "RegressionCPD",
    "TooLargeError",
    "UnresolvedEvidenceError",
    "UnresolvedWarning",
    "VariableElimination",
    "bootstrap",
    "causal_effect",
    "edge_weight",
    "learn_conditional",
    "learn_joint",
    "learn_marginal",
    "learn_network",
    "pool_estimates",
]
