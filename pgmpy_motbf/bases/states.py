"""The axis of a discrete variable."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np


def _spelling(value: Any) -> str:
    """Spell a state so that ``True`` and ``"true"``, or ``1``, ``1.0`` and ``"1"``, agree."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    text = str(value)
    return text.lower() if text.lower() in ("true", "false") else text


class States:
    """The named states of a discrete variable.

    Examples
    --------
    >>> States(["False", "True"]).code(True, "alarm")
    1
    """

    nonnegative = True

    def __init__(self, names: Iterable[Hashable]) -> None:
        self.names = names if isinstance(names, range) else tuple(names)
        self.size = len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, States) and self.names == other.names

    def __hash__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.names[:12]))
        return f"[{shown}, ...]" if self.size > 12 else f"[{shown}]"

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        return {name: code for code, name in enumerate(self.names)}

    @cached_property
    def integrals(self) -> np.ndarray:
        """Weights that sum the variable out."""
        return np.ones(self.size)

    def find(self, value: Any) -> int:
        """Return the position of the state called `value`, or -1 if no single state is."""
        if isinstance(value, Hashable) and value in self._codes:
            return self._codes[value]
        spelling = _spelling(value)
        alike = [code for code, name in enumerate(self.names) if _spelling(name) == spelling]
        return alike[0] if len(alike) == 1 else -1

    def code(self, value: Any, variable: Hashable) -> int:
        """Return the position of the state called `value`, or raise an error that names `variable`."""
        code = self.find(value)
        if code < 0:
            raise ValueError(f"{value!r} is not a state of {variable!r}. Its states are {self}.")
        return code

    def local(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and value, each (point, 1), of the indicator that is one at each code."""
        return np.asarray(codes, dtype=np.intp)[:, None], np.ones((len(codes), 1))
