"""Looking for a cheap plan, for no longer than it is likely to save."""

from .layout import Layout
from .order import HEURISTICS, elimination_order
from .plan import Plan, plan_elimination
from .regroup import regrouped
from .terms import Hidden

# Another heuristic is tried while the best plan takes more nanoseconds than this for each leaf and trial so far.
_TRIAL_COST = 2e6


def find_plan(layout: Layout, stake: float) -> Plan:
    """Return a plan in the job's order. A search takes no more trouble than for a plan of `stake` nanoseconds."""
    shapes, numbers, wanted = layout.shapes, layout.numbers, layout.job.order
    scopes = [[shapes.owners[label] for label in labels] for labels in shapes.leaves]
    sizes = shapes.sizes[: len(shapes.sizes) - len(layout.bases)]

    def eliminating(heuristic: str = "minweight", ranks: dict[int, int] | None = None) -> Plan:
        return plan_elimination(shapes, elimination_order(scopes, sizes, shapes.kept, heuristic, ranks))

    if not isinstance(wanted, str):
        return eliminating(ranks={numbers[v]: rank for rank, v in enumerate(wanted) if v in numbers})
    if wanted != "greedy":
        return eliminating(wanted)
    plans = []
    if shapes.additions:
        # In a graph with loops, a sum's indices widen every clique unless they go first.
        plans.append(
            eliminating(ranks={number: 1 for v, number in numbers.items() if not isinstance(v, Hidden)})
        )
    for trial, heuristic in enumerate(HEURISTICS, 1):
        plans.append(eliminating(heuristic))
        if min(stake, *(plan.cost for plan in plans)) < _TRIAL_COST * len(scopes) * trial:
            break
    return regrouped(min(plans, key=lambda plan: plan.cost), shapes, stake)
