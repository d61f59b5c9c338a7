"""Integrating the true laws by adaptive importance sampling on scrambled Sobol points."""

from .sampler import NoDrawsError, Sampler

__all__ = ["NoDrawsError", "Sampler"]
