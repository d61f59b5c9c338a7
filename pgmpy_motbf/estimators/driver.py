"""The one loop of expectation-maximisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

State = TypeVar("State")


@dataclass(frozen=True)
class Run(Generic[State]):
    """Where EM has got to, the objective after each step, and whether it has converged."""

    state: State
    trace: Sequence[float] = ()
    converged: bool = False


def iterate(
    step: Callable[[State], tuple[State, float]],
    start: Run[State],
    steps: int,
    min_gain: float,
    is_still: Callable[[State, State], bool] | None = None,
) -> Run[State]:
    """Take up to `steps` steps, until one gains less than `min_gain` nats. A step that loses is undone.

    `step` is an M-step and then an E-step: it returns the next state and its objective. The loop also ends once
    `is_still` holds for two successive states.

    Examples
    --------
    >>> iterate(lambda x: (x / 2, -x / 2), Run(8.0), 100, min_gain=1.5)
    Run(state=1.0, trace=[-4.0, -2.0, -1.0], converged=True)
    """
    state, trace = start.state, list(start.trace)
    for _ in range(steps):
        following, objective = step(state)
        gain = objective - trace[-1] if trace else float("inf")
        if not gain > 0:
            return Run(state, trace, converged=True)
        previous, state = state, following
        trace.append(objective)
        if gain < min_gain or (is_still and is_still(previous, state)):
            return Run(state, trace, converged=True)
    return Run(state, trace)
