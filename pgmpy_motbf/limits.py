"""Sizes past which work is refused before memory is spent."""

MAX_STATES = 1_000
"""States of one discrete node learned from a table."""

MAX_COEFFICIENTS = 50_000_000
"""Coefficients in one table of a factor or CPD (400 MB)."""

MAX_REGRESSION_SIZE = 5_000_000
"""A learned CPD's inputs (numbers and states of parents) squared, times its child's states less one."""

MAX_MEMORY = 2_000_000_000
"""Default bytes that one query may hold at once."""

MAX_SLICED = 20
"""Times its memory budget that one query may work through, a slice at a time: some ten seconds by default."""

MAX_PIECES = 20_000
"""Hypercubes that ``to_sympy`` writes out."""

MAX_TABULATED = 8_000_000
"""Coefficients in a table that ``to_motbf`` makes."""

MAX_SETTINGS = 4_096
"""Joint states of the discrete parents of a function that cannot be traced, and so is called for each."""


class TooLargeError(ValueError):
    """A table or a query would pass one of the stated limits."""


def check_coefficients(count: float, what: str, remedy: str) -> None:
    """Refuse a table of `count` coefficients if it passes `MAX_COEFFICIENTS`."""
    if count > MAX_COEFFICIENTS:
        raise TooLargeError(
            f"{what} needs {count:.3g} coefficients; the limit is {MAX_COEFFICIENTS:.3g}. {remedy}"
        )
