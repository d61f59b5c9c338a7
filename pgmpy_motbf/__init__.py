"""Continuous nodes for pgmpy: any density shape, any graph, exact answers."""

from .factors import MoTBFCPD, MoTBFFactor
from .handover import hand_over
from .inference import BeliefPropagation, VariableElimination
from .inference.question import ImpossibleEvidenceError
from .limits import TooLargeError
from .model import HybridBayesianNetwork

hand_over(VariableElimination)
hand_over(BeliefPropagation)

__all__ = [
    "BeliefPropagation",
    "HybridBayesianNetwork",
    "ImpossibleEvidenceError",
    "MoTBFCPD",
    "MoTBFFactor",
    "TooLargeError",
    "VariableElimination",
]
