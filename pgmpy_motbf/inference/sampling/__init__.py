"""Integrating the true laws by adaptive importance sampling on scrambled Sobol points."""

from .adaptation import NoDrawsError
from .sampler import Sampler

__all__ = ["NoDrawsError", "Sampler"]
