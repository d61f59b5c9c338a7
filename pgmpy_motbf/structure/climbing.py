"""Hill climbing on `HybridBIC`, over the moves that are worth its time."""

from collections.abc import Callable, Iterator, Sequence

from tqdm.auto import tqdm

from .graph import Graph

Score = Callable[[int, frozenset[int]], float]
_LEAST_GAIN = 1e-4


def _moves(
    graph: Graph, score: Score, offered: Sequence[Sequence[int]], most_parents: float
) -> Iterator[tuple[float, str, int, int]]:
    """Yield the gain, the kind and the edge of each move."""
    for child in graph.dag:
        parents = graph.parents(child)
        for parent in offered[child] if len(parents) < graph.most_parents else ():
            if (
                parent not in parents
                and graph.allowed[parent, child]
                and not graph.dag.has_edge(child, parent)
            ):
                yield score(child, parents | {parent}) - score(child, parents), "add", parent, child
        for parent in parents if len(parents) <= most_parents else ():
            if not graph.required[parent, child]:
                yield (
                    (gain := score(child, parents - {parent}) - score(child, parents)),
                    "drop",
                    parent,
                    child,
                )
                if len(others := graph.parents(parent)) < most_parents and graph.allowed[child, parent]:
                    yield (
                        gain + score(parent, others | {child}) - score(parent, others),
                        "turn",
                        parent,
                        child,
                    )


def climb(
    graph: Graph, score: Score, offered: Sequence[Sequence[int]], most_parents: float, progress: tqdm
) -> None:
    """Make the best legal move while one gains.

    A child may gain those parents that it is `offered`. Edges are dropped and turned in families of `most_parents`.
    """
    while True:
        moves = [move for move in _moves(graph, score, offered, most_parents) if move[0] > _LEAST_GAIN]
        # Rounding lets ties fall alike on every machine.
        for _, kind, *edge in sorted(moves, key=lambda move: (-round(move[0], 5), move[1:])):
            if kind == "drop":
                graph.dag.remove_edge(*edge)
            if kind == "drop" or (graph.add if kind == "add" else graph.turn)(*edge):
                break
        else:
            return
        progress.update()
