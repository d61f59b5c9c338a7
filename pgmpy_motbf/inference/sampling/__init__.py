"""Integrating the true laws by adaptive importance sampling on scrambled Sobol `points`.

`sampler` draws until the standard error is small enough. Read it first, and then one of its two sources of draws.

- A model written by hand is an `integrand` over standard normal noise, in which observed formulas are `equations`
  with `roots`. `source` weights draws of a Gaussian mixture `proposal`, which `adaptation` improves by `fitting` it
  to them.
- A learned model is drawn node by node (`guided`), each from its law times a Gaussian `lookahead` to the evidence. That
  needs no adaptation to start from, and so also serves many rows at once.
"""

from .adaptation import NoDrawsError
from .sampler import Sampler

__all__ = ["NoDrawsError", "Sampler"]
