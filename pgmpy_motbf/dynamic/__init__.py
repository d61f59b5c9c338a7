"""Networks in time: two slices of a static network, and the recursions that carry a belief from step to step.

Start with `network`, the public class. It checks the model (`slices`), reads the frame (`series`), and asks `answers`
for beliefs or `path` for the Viterbi path. A forward pass (`passes`) is made by `kalman` if all that is unknown is
linear-Gaussian, and else by `finite`, which evaluates the laws (`blocks`) on states and quadrature nodes (`mesh`).
Their inner `loops` are compiled. `learning` is EM, on a `problem`, with the M-steps in `fitters`. `sampling` simulates.
"""

from .network import DynamicHybridNetwork

__all__ = ["DynamicHybridNetwork"]
