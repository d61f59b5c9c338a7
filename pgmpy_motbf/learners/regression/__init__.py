"""The learner for any number of parents: sparse regressions on products of ramps, kept as a law.

Read `family` first. It fits a number by `numbers` and a state or an atom by `states`. Both choose terms from a
`dictionary` by the evidence (`sparse`), and then add weak ones by `boosting`.
"""

from .family import fit_regression

__all__ = ["fit_regression"]
