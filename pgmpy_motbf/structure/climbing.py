"""Hill climbing on `HybridBIC`, over the moves that are worth its time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tqdm.auto import tqdm

from .graph import Graph

_LEAST_GAIN = 1e-4
# With gaps, gains are measured on different rows and can go round in circles. So a pair changes only so often.
_MOST_CHANGES = 6


class Moves(NamedTuple):
    """The moves of a climb.

    Attributes
    ----------
    gain : callable
        What a child gains from a parent, given a set of others.
    offered : sequence
        For each child, the parents that it may gain.
    dropping, turning : float
        The most parents of a family whose edges may be dropped, and turned.
    """

    gain: Callable[[int, int, frozenset[int]], float]
    offered: Sequence[Sequence[int]]
    dropping: float = float("inf")
    turning: float = float("inf")

    def of(self, graph: Graph) -> Iterator[tuple[float, str, int, int]]:
        """Yield the gain, the kind and the edge of each move."""
        for child in graph.dag:
            parents = graph.parents(child)
            for parent in self.offered[child] if len(parents) < graph.most_parents else ():
                if (
                    parent not in parents
                    and graph.allowed[parent, child]
                    and not graph.dag.has_edge(child, parent)
                ):
                    yield self.gain(child, parent, parents), "add", parent, child
            for parent in parents if len(parents) <= self.dropping else ():
                if graph.required[parent, child]:
                    continue
                loss, others = self.gain(child, parent, parents - {parent}), graph.parents(parent)
                yield -loss, "drop", parent, child
                if max(len(parents), len(others) + 1) <= self.turning and graph.allowed[child, parent]:
                    yield self.gain(parent, child, others) - loss, "turn", parent, child


def climb(graph: Graph, moves: Moves, progress: tqdm) -> None:
    """Make the best legal move while one gains."""
    changes = Counter[frozenset]()
    while True:
        gaining = [
            m for m in moves.of(graph) if m[0] > _LEAST_GAIN and changes[frozenset(m[2:])] < _MOST_CHANGES
        ]
        # Rounding lets ties fall alike on every machine.
        for _, kind, *edge in sorted(gaining, key=lambda move: (-round(move[0], 5), move[1:])):
            if kind == "drop":
                graph.dag.remove_edge(*edge)
            if kind == "drop" or (graph.add if kind == "add" else graph.turn)(*edge):
                changes[frozenset(edge)] += 1
                break
        else:
            return
        progress.update()
