"""Continuous nodes for pgmpy: any density shape, any graph, exact answers."""

from .estimators.densities import learn_conditional, learn_joint, learn_marginal
from .factors import MoTBFCPD, MoTBFFactor
from .handover import hand_over
from .inference import ApproxInference, BeliefPropagation, CausalInference, VariableElimination
from .inference.question import ImpossibleEvidenceError
from .known import DeterministicCPD, DistributionCPD
from .limits import TooLargeError
from .model import HybridBayesianNetwork

hand_over(VariableElimination)
hand_over(BeliefPropagation)
hand_over(ApproxInference)
hand_over(CausalInference)

__all__ = [
    "ApproxInference",
    "BeliefPropagation",
    "CausalInference",
    "DeterministicCPD",
    "DistributionCPD",
    "HybridBayesianNetwork",
    "ImpossibleEvidenceError",
    "MoTBFCPD",
    "MoTBFFactor",
    "TooLargeError",
    "VariableElimination",
    "learn_conditional",
    "learn_joint",
    "learn_marginal",
]
