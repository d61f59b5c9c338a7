"""The members of pgmpy's tables, for a factor that may have continuous variables and so no table."""

from collections.abc import Hashable, Iterable
from typing import Any

from ..bases import States

_BIN = "Use `pdf`, or bin the network with `to_discrete`."


class Refused:
    """A member of pgmpy's tables that has no counterpart. Asking for it gives the `reason`."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, factor: Any, owner: type) -> Any:
        if factor is None:
            return self
        raise AttributeError(f"{owner.__name__} has no `{self.name}`. {self.reason}")


class OfTable(Refused):
    """A member that is read from pgmpy's own table, and is refused if a variable is continuous."""

    def __init__(self, reason: str, table: str = "_table") -> None:
        self.reason, self.table = reason, table

    def __get__(self, factor: Any, owner: type) -> Any:
        if factor is None:
            return self
        if continuous := [v for v in factor.variables if v not in factor.state_names]:
            raise AttributeError(
                f"A factor over the continuous {continuous} has no table, and so no `{self.name}`. {self.reason}"
            )
        return getattr(getattr(factor, self.table)(), self.name)


class FactorMembers:
    """What pgmpy's ``DiscreteFactor`` tells of its variables and entries, and its operators."""

    variables: list[Hashable]
    state_names: Any
    pdf: Any
    product: Any
    sum: Any
    divide: Any

    values = OfTable(_BIN)
    assignment = OfTable("Use `mode` for its highest point.")
    cardinality = OfTable("Use `get_cardinality` for its discrete variables, and `domains` for the rest.")
    set_value = Refused("Its coefficients never change. Build another, or edit a `TabularCPD`.")
    store_state_names = Refused("States are named when it is built, by `state_names=`.")
    add_state_names = Refused("`product` and `sum` bring in the states of new variables.")
    del_state_names = Refused("`marginalize` and `reduce` drop a variable with its states.")

    def scope(self) -> list[Hashable]:
        """Return the variables."""
        return self.variables

    def _states(self, variable: Hashable) -> States:
        if variable not in self.state_names:
            raise ValueError(
                f"{variable!r} has no states here. The discrete variables are {list(self.state_names)}; for a "
                "continuous one, see `domains`."
            )
        return States(self.state_names[variable])

    def get_cardinality(self, variables: Iterable[Hashable]) -> dict[Hashable, int]:
        """Return the number of states of each of the discrete `variables`."""
        if isinstance(variables, str):
            raise TypeError(f"`variables` must be a list, such as [{variables!r}].")
        return {variable: self._states(variable).size for variable in variables}

    def get_state_names(self, var: Hashable, state_no: int) -> Hashable:
        """Return the name of the state at a position."""
        return self._states(var).names[state_no]

    def get_state_no(self, var: Hashable, state_name: Hashable) -> int:
        """Return the position of a state."""
        return self._states(var).code(state_name, var)

    @property
    def no_to_name(self) -> dict[Hashable, dict[int, Hashable]]:
        """For each discrete variable, the state at each position."""
        return {variable: dict(enumerate(names)) for variable, names in self.state_names.items()}

    @property
    def name_to_no(self) -> dict[Hashable, dict[Hashable, int]]:
        """For each discrete variable, the position of each state."""
        return {v: {name: at for at, name in enumerate(names)} for v, names in self.state_names.items()}

    def get_value(self, **kwargs: Any) -> float:
        """Return the `pdf` at one state or number for each variable."""
        if unknown := [name for name in kwargs if name not in self.variables]:
            raise ValueError(f"{unknown[0]!r} is not in the factor, which is over {self.variables}.")
        return float(self.pdf(kwargs))

    def __mul__(self, other: Any) -> Any:
        return self.product(other, inplace=False)

    def __add__(self, other: Any) -> Any:
        return self.sum(other, inplace=False)

    def __truediv__(self, other: Any) -> Any:
        return self.divide(other, inplace=False)

    __rmul__, __radd__ = __mul__, __add__


class CPDMembers(FactorMembers):
    """What pgmpy's ``TabularCPD`` adds to a factor."""

    variable: Hashable
    to_factor: Any

    get_values = OfTable(_BIN, "_tabular_cpd")
    to_dataframe = OfTable(_BIN, "_tabular_cpd")
    to_csv = OfTable("Use the network's `save`, or bin it with `to_discrete`.", "_tabular_cpd")

    @property
    def variable_card(self) -> int:
        """The number of states of a discrete `variable`."""
        if self.variable not in self.state_names:
            raise AttributeError(f"{self.variable!r} is continuous, so it has no states. Use `domains`.")
        return len(self.state_names[self.variable])

    def get_evidence(self) -> list[Hashable]:
        """Return the parents in reverse order, as ``TabularCPD`` does."""
        return self.variables[:0:-1]
