"""Makes pgmpy's own inference classes hand a hybrid network over to ours, and its GES take our score.

pgmpy has no registry for new kinds of model, so the constructor of each stock class is wrapped. Given a
`HybridBayesianNetwork`, and only then, the new object becomes an instance of our subclass.
"""

from copy import copy
from functools import wraps
from typing import Any

import pandas as pd
from pgmpy.causal_discovery import GES

from .model import HybridBayesianNetwork
from .structure import HybridBIC


def _stock(method: Any) -> Any:
    """Return a method as it was before it was wrapped here, if it has been."""
    return method.__wrapped__ if getattr(method, "__globals__", {}).get("__name__") == __name__ else method


def hand_over(ours: type) -> None:
    """Wrap the constructor of the pgmpy class that `ours` extends. Doing it again changes nothing."""
    stock: Any = next(base for base in ours.__mro__ if base.__module__.startswith("pgmpy."))
    original = _stock(stock.__init__)

    @wraps(original)
    def construct(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(model, HybridBayesianNetwork):
            original(self, model, *args, **kwargs)
        elif type(self) is stock:
            self.__class__ = ours
            self.__init__(model, *args, **kwargs)
        else:
            raise TypeError(
                f"For a hybrid network, {type(self).__name__} must extend pgmpy_motbf.{ours.__name__}."
            )

    stock.__init__ = construct


def make_ges_terminate() -> None:
    """Have pgmpy's GES use the equivalent form of a `HybridBIC`, and any other score as before.

    GES has no limit on its steps, and turns the same edges for ever if equivalent graphs score differently.
    """
    stock = _stock(GES._fit)

    @wraps(stock)
    def _fit(self: GES, X: pd.DataFrame) -> GES:
        given = self.scoring_method
        if isinstance(given, HybridBIC):
            self.scoring_method = copy(given)
            self.scoring_method.equivalent = True
        try:
            return stock(self, X)
        finally:
            self.scoring_method = given

    GES._fit = _fit
