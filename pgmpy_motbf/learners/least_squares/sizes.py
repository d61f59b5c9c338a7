"""Which degrees the least-squares programs try, and which they refuse."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from ...limits import TooLargeError
from ..spans import Span

MAX_UNKNOWNS = 1000
"""Coefficients in one program."""

_MAX_SEARCHED = 150
# The highest degree in one variable, and summed over all; past them, coefficients cancel to few digits.
_MAX_DEGREES = {"polynomial": (20, 24), "exponential": (14, 16)}
# Proving that exponentials are positive takes some 50 numbers along each variable.
_MAX_EXPONENTIAL_VARIABLES = 4

Shape = tuple[int, ...]
"""The number of functions of each variable."""


@dataclass(frozen=True)
class Sizes:
    """What to fit.

    Attributes
    ----------
    basis : {"polynomial", "exponential"}
    degree : int or None
        The degree in each variable, or None to choose that by BIC.
    final : bool
        Whether cvxpy solves the program of the chosen degree, as in `Program.solve`.
    """

    basis: str = "polynomial"
    degree: int | None = None
    final: bool = True

    def shapes(self, spans: Sequence[Span], levels: int = 0, continuous: bool = True) -> list[Shape]:
        """Return the numbers of functions of each variable to try, in increasing order.

        The child has `levels` states or atoms, and the first of the `spans` if it is `continuous`.
        """
        highest, summed = _MAX_DEGREES[self.basis]

        def shape(degree: int) -> Shape:
            return tuple(span.affordable(degree + 1) for span in spans)

        def unknowns(sizes: Shape) -> int:
            return (levels + sizes[0]) * prod(sizes[1:]) if continuous else levels * prod(sizes)

        def stable(sizes: Shape) -> bool:
            return max(sizes) <= highest + 1 and sum(sizes) - len(sizes) <= summed

        if self.basis == "exponential" and len(spans) > _MAX_EXPONENTIAL_VARIABLES:
            raise TooLargeError(
                f"Exponentials fitted by least squares take {_MAX_EXPONENTIAL_VARIABLES} continuous "
                f"variables at most, not {len(spans)}. Use fewer, method='split' or method='auto'."
            )
        least = shape(1 if self.degree is None else self.degree)
        if unknowns(least) > MAX_UNKNOWNS or not stable(least):
            raise TooLargeError(
                f"Least squares at degrees {[size - 1 for size in least]} has {unknowns(least)} unknowns. "
                f"The limits are {MAX_UNKNOWNS} unknowns, degree {highest}, and {summed} for the sum of the "
                "degrees. Use a lower degree, fewer continuous variables, or method='auto'."
            )
        if self.degree is not None:
            return [least]
        larger = [own for own in map(shape, range(2, highest + 1)) if unknowns(own) <= _MAX_SEARCHED]
        return list(dict.fromkeys([shape(0), least, *filter(stable, larger)]))
