"""Makes pgmpy's own inference classes hand a hybrid network over to ours.

pgmpy has no registry for new kinds of model, so the constructor of each stock class is wrapped. Given a
`HybridBayesianNetwork`, and only then, the new object becomes an instance of our subclass.
"""

from functools import wraps
from typing import Any

from .model import HybridBayesianNetwork


def hand_over(ours: type) -> None:
    """Wrap the constructor of the pgmpy class that `ours` extends. Doing it again changes nothing."""
    stock: Any = next(base for base in ours.__mro__ if base.__module__.startswith("pgmpy."))
    original = getattr(stock.__init__, "stock_init", stock.__init__)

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

    construct.stock_init = original  # type: ignore[attr-defined]
    stock.__init__ = construct
