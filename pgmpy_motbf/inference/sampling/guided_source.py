"""Guided draws for a single question."""

from dataclasses import dataclass

import numpy as np

from ...bases import Cells, States
from ..evidence import allowed_by
from ..part import Part
from .fitting import Batch, effective_size
from .guided import adapted, can_be_guided, draw_particles
from .lookahead import LookAhead, look_ahead
from .points import Points
from .source import Effort
from .tasks import Tasks

# Draws that try a look-ahead, the share of them that is effective if it needs no other, and how many others are tried.
_PILOT_DRAWS, _EFFICIENT, _PILOTS = 512, 0.15, 3


def _allowed(part: Part) -> dict:
    """Return the `Tasks.allowed` of a part. A likelihood of a number allows all that it does not rule out."""
    axes = part.network.axes
    allowed = {v: allowed_by(axes[v], np.array([own])) for v, own in part.intervals.items()}  # type: ignore[arg-type]
    for term in part.likelihoods:
        (node,), (axis,) = term.variables, term.axes
        if isinstance(axis, States):
            allowed[node] = allowed.get(node, 1.0) * term.coefs[:, None]
        elif node not in allowed:
            atoms = np.array(axes[node].recording.atoms)  # type: ignore[union-attr]
            held = np.exp(part.log_likelihood(node, atoms)) > 0 if len(atoms) else atoms
            empty = isinstance(axis, Cells) and not term.coefs[: axis.smooth_size].any()
            allowed[node] = np.r_[(0.0, 0.0) if empty else axis.domain, held][:, None]
    return allowed


@dataclass(eq=False)
class GuidedSource:
    """What `Source` is to a model written by hand, for one that was learned. Its proposal is a `LookAhead`."""

    part: Part
    tasks: Tasks
    rng: np.random.Generator
    work: float = 0.0
    # A learned model is itself further off than this, and its laws are slower to evaluate.
    effort = Effort(2**12, 0.007, 0.025, 2e8, 1.2e9)
    most_at_once = 2**12

    @staticmethod
    def serves(part: Part) -> bool:
        """Whether a part can be sampled so."""
        return bool(part.unknown) and not part.rows and can_be_guided(part.network, part.nodes)

    @classmethod
    def piloted(cls, part: Part, rng: np.random.Generator) -> tuple["GuidedSource", LookAhead]:
        """Return the source of a part, and the best of a few look-aheads."""
        network, among = part.network, set(part.nodes)
        nodes = sorted(among.union(*(network.parents[node] for node in among)), key=network.rank.__getitem__)
        known, active = np.array(
            [[part.points.get(v, np.nan), v in among and v not in network.forced] for v in nodes], float
        ).T[:, :, None]
        source = cls(part, tasks := Tasks(network, nodes, known, active > 0, _allowed(part)), rng)
        (ahead, belief), tried = look_ahead(tasks), []
        for _ in range(_PILOTS * part.has_evidence):
            particles = draw_particles(tasks, ahead, source.points().take(_PILOT_DRAWS)[:, None])
            weights, source.work = (
                np.exp(particles.logs[0] - particles.logs.max()),
                source.work + 3 * particles.work,
            )
            tried.append((np.nan_to_num(effective_size(weights / weights.sum())), ahead))
            if tried[-1][0] > _EFFICIENT * _PILOT_DRAWS and (
                ahead.tilts or not (belief.states or particles.pilot().tilts)
            ):
                break
            ahead, belief = adapted(tasks, belief, [particles.pilot()], np.arange(1))
        return source, max(tried, key=lambda own: own[0])[1] if tried else ahead

    def points(self) -> Points:
        """Return a new stream of points with a coordinate for each unknown."""
        return Points(self.tasks.width, self.rng)

    def batch(self, ahead: LookAhead, count: int, points: Points) -> Batch:
        """Return the draws at the next `count` of some points."""
        tasks, part, only = self.tasks, self.part, np.arange(1)
        particles = draw_particles(tasks, ahead, points.take(count)[:, None])
        values = {
            v: tasks.values(tasks.places[v], only, particles.values) for v in {*part.targets, *part.weighted}
        }
        logs, self.work = particles.logs[0], self.work + particles.work
        for node in filter(lambda v: tasks.is_number(tasks.places[v]), part.weighted):
            logs = logs + part.log_likelihood(node, values[node], interval=False)
        return Batch(np.empty((0, count)), {}, values, logs)
