"""Looking for a cheap plan, for no longer than the search is likely to save.

Greedy elimination orders come first. A costly plan is then improved by subtree reconfiguration: the shape of a
product of leaves does not depend on the order in which they were merged, so a window of the join tree can be
replaced by its best form, which dynamic programming over subsets finds, and the rest stands.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from .layout import Layout
from .order import HEURISTICS, elimination_order
from .plan import FLOPS, Merge, Plan, Shapes, plan_elimination, plan_merges
from .terms import Hidden

# Another heuristic is tried while the best plan takes more nanoseconds than this for each leaf and trial so far.
_TRIAL_COST = 2e6
# The arrays in a window, by the nanoseconds of the plan from which that many are worth their search.
_WIDTHS = ((4e7, 9), (8e6, 8), (0.0, 7))
# A round of reconfiguration is tried on a plan of so many nanoseconds a leaf, which is four times what it takes.
# Even a small plan's round takes as long as one of twelve leaves.
_ROUND_COST, _LEAST_LEAVES, _MAX_ROUNDS = 1.6e5, 12, 8
# The share of a plan's cost from which a merge gets a window, and that which a round must save to earn another.
_COSTLY_SHARE, _LEAST_SAVING = 1 / 30, 0.15
# Nanoseconds for each entry of an array that is carried to other axes.
_MOVE_COST = 3.5


def find_plan(layout: Layout, stake: float, like: Plan | None = None) -> Plan:
    """Return a plan in the job's order.

    Parameters
    ----------
    layout : Layout
    stake : float
        The most nanoseconds that a search is taken to save.
    like : Plan, optional
        That of the same terms and job under other rules, whose join tree is the place to start.
    """
    shapes, numbers, wanted = layout.shapes, layout.numbers, layout.job.order
    if like and like.merges and wanted == "greedy":
        return _reconfigured(plan_merges(shapes, like.tree, like.merges[-1].out), shapes, stake)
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
    return _reconfigured(min(plans, key=lambda plan: plan.cost), shapes, stake)


def _reconfigured(plan: Plan, shapes: Shapes, stake: float) -> Plan:
    """Return a plan that costs no more, and often far less, with the trouble that `stake` nanoseconds are worth."""
    for turn in range(1, _MAX_ROUNDS + 1):
        before = plan.cost
        if min(before, stake) < turn * _ROUND_COST * max(len(shapes.leaves), _LEAST_LEAVES):
            break
        width, tree = next(width for least, width in _WIDTHS if min(before, stake) >= least), plan.tree
        for window in _windows(plan, shapes, width, least=_COSTLY_SHARE * before):
            tree.update(_best_tree(plan, shapes, window))
        plan = min(plan, plan_merges(shapes, tree, root=plan.merges[-1].out), key=lambda trial: trial.cost)
        if plan.cost > (1 - _LEAST_SAVING) * before:
            break
    return plan


def _windows(plan: Plan, shapes: Shapes, width: int, least: float) -> Iterator[list[Merge]]:
    """Yield separate groups of adjacent merges, each grown from a costly one along the largest arrays."""
    # The cost of merging with an addition follows other rules.
    free = {merge.out: merge for merge in plan.merges if shapes.additions.isdisjoint(merge[:2])}
    above = {slot: merge.out for merge in plan.merges for slot in merge[:2]}
    for seed in sorted(free.values(), key=lambda merge: -merge.cost):
        if seed.cost < least:
            return
        window: list[Merge] = []
        border = {seed.out: 0}
        while len(window) < width - 1 and (open_ := [out for out in border if out in free]):
            merge = free.pop(max(open_, key=border.__getitem__))
            window.append(merge)
            border.update({slot: plan.sizes[slot] for slot in merge[:2]})
            border[above.get(merge.out, -1)] = plan.sizes[merge.out]
        if len(window) > 1:
            yield window


@cache
def _splits(count: int) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, slice]]]:
    """Return each way to split each subset of `count` things, which are the bits of a number, in two.

    The subsets and their first parts come with, for each size of subset, those of that size and their places.
    """
    digits = np.indices((3,) * count).reshape(count, -1).T
    bits = 2 ** np.arange(count)
    first, second = (digits == 1) @ bits, (digits == 2) @ bits
    kept = (first > second) & (second > 0)
    whole, first, sizes = (first + second)[kept], first[kept], (digits[kept] > 0).sum(axis=1)
    order = np.lexsort([whole, sizes])
    whole, ends = whole[order], sizes[order].searchsorted(np.arange(2, count + 2))
    levels = [(np.unique(whole[start:stop]), slice(start, stop)) for start, stop in pairwise(ends)]
    return whole, first[order], levels


def _merge_costs(
    axes: np.ndarray,
    held: np.ndarray,
    nodes: np.ndarray,
    stays: np.ndarray,
    whole: np.ndarray,
    first: np.ndarray,
) -> np.ndarray:
    """Return about the nanoseconds of making each subset `whole` of some arrays from `first` and the rest.

    Parameters
    ----------
    axes, held : ndarray, (variable, array)
        The log of the length of each axis, and whether there is one.
    nodes, stays : ndarray, (variable, 1)
        The log of the number of nodes, and whether the variable is in the product of all the arrays.
    whole, first : ndarray of int, (split,)
    """
    members = np.arange(2 ** held.shape[1]) >> np.arange(held.shape[1])[:, None] & 1
    holders = held @ members
    alive = (holders > 0) & (stays | (holders < holders[:, -1:]))
    logs = (np.where(holders == 1, axes @ members, nodes) * alive).astype(np.float32)
    sizes, second = np.exp(logs.sum(axis=0), dtype=float), whole - first
    left, right, after = (logs.take(subsets, axis=1) for subsets in (first, second, whole))
    # A variable on its way out is summed on the shorter of its two axes. An absent one has a log of zero.
    summed = np.minimum(left, right) * (after == 0)
    meeting, costs = after + summed, 2 * sizes[whole]
    costs *= 1 + np.exp(summed.sum(axis=0), dtype=float) / (2 * FLOPS)
    for side, subsets in (left, first), (right, second):
        growth = (meeting - side) * (side > 0)
        moved = sizes[subsets] * np.exp(growth.sum(axis=0), dtype=float)
        costs += sizes[subsets] + _MOVE_COST * moved * growth.any(axis=0)
    return costs


def _best_tree(plan: Plan, shapes: Shapes, window: list[Merge]) -> dict[int, tuple[int, int]]:
    """Return the two parts of each array in the cheapest way to make a window's result, on the same slots."""
    spare = sorted(merge.out for merge in window)
    inputs = [slot for merge in window for slot in merge[:2] if slot not in spare]
    variables = sorted({shapes.owners[label] for slot in inputs for label in plan.labels[slot]})
    lengths = np.zeros((len(variables), len(inputs)))
    for place, slot in enumerate(inputs):
        for label in plan.labels[slot]:
            lengths[variables.index(shapes.owners[label]), place] = shapes.sizes[label]
    nodes = np.log([[shapes.sizes[variable]] for variable in variables])
    stays = np.isin(variables, [shapes.owners[label] for label in plan.labels[spare[-1]]])[:, None]
    whole, first, levels = _splits(len(inputs))
    costs = _merge_costs(np.log(lengths.clip(min=1)), (lengths > 0) * 1.0, nodes, stays, whole, first)
    best, choice = np.zeros(2 ** len(inputs)), np.zeros(2 ** len(inputs), dtype=np.intp)
    for subsets, at in levels:
        totals = (costs[at] + best[first[at]] + best[whole[at] - first[at]]).reshape(len(subsets), -1)
        picked = np.arange(len(subsets)), totals.argmin(axis=1)
        best[subsets], choice[subsets] = totals[picked], first[at].reshape(totals.shape)[picked]
    tree = {}

    def slot_of(subset: int) -> int:
        if subset.bit_count() == 1:
            return inputs[subset.bit_length() - 1]
        slot, part = spare.pop(), int(choice[subset])
        tree[slot] = slot_of(part), slot_of(subset - part)
        return slot

    slot_of(len(best) - 1)
    return tree
