"""Starting to sample at a record: the first, or one that no trajectories could be taken to."""

import math

from msgspec.structs import replace

from posto_stream.events import Cause, Miss
from posto_stream.monitor import aiming, ancestry, diagnosis, origins
from posto_stream.monitor.drawing import draw
from posto_stream.monitor.effort import Effort, Sliced
from posto_stream.monitor.method import plan_aim
from posto_stream.monitor.pools import Epoch, Pool, Stretch
from posto_stream.monitor.sampler import Sampler, standing_at
from posto_stream.monitor.sampling import Restart, Sampling, Step


def lost(effort: Effort, sampling: Sampling, stretch: Stretch, before: Pool, pool: Pool) -> Step:
    """Too few trajectories reach the record, or none. They, or else the forecast, keep what is hidden."""
    sampler, required = effort.sampler, effort.required
    where = f"the record at t={stretch.leg.end}"
    unread = replace(stretch, readings={})
    known = pool if pool.valid >= 30 else sampler.sift(before, sampler.along(stretch.leg, unread)).pool
    if pool.count:
        worth = min(pool.valid, ancestry.ancestors(pool))
        detail = f"the budget gave only {worth:.0f} of {required} trajectories through {where}"
        return failed(sampler, sampling, stretch, "budget", detail, known=known)
    missed, together = diagnosis.misses(sampler, before, stretch)
    if together and _beyond_blind_tries(sampler, stretch):
        detail = f"no blind try landed in {where}, and this stretch cannot be aimed"
        return failed(sampler, sampling, stretch, "budget", detail, known=known)
    return failed(
        sampler,
        sampling,
        stretch,
        "mismatch",
        diagnosis.mismatch_text(stretch, missed, together),
        missed,
        known,
    )


def _beyond_blind_tries(sampler: Sampler, stretch: Stretch) -> bool:
    """Whether the stretch cannot be aimed, and has too many outcomes for blind tries to see them all."""
    laws = sampler.model.noise.values()
    few_choices = all(law.kind == "choice" for law in laws) and not sampler.model.dynamics
    if few_choices and stretch.steps * sum(math.log10(len(law.values)) for law in laws) < 5:
        return False
    return not aiming.can_aim(sampler, stretch, 0)


def failed(
    sampler: Sampler,
    sampling: Sampling,
    stretch: Stretch,
    cause: Cause,
    detail: str | None,
    mismatch: dict[str, Miss] | None = None,
    known: Pool | None = None,
) -> Step:
    """What is hidden carries over, unless that has just been tried or may be the very fault."""
    model = sampler.model
    keep = {name for name in model.states if name not in stretch.readings}
    if stretch.index - sampling.failed_at <= 2 or known is None:
        keep -= model.initial.keys()
    elif cause == "budget":
        keep |= model.parameters.keys()
    known = known if known and known.count else sampling.pool
    restart = Restart(_standing(sampler, stretch), known, frozenset(keep) if known else frozenset())
    sampling = replace(stopped(sampling, restart), failed_at=stretch.index)
    return Step(sampling.doubting(cause, detail), cause, detail, mismatch)


def gap(sampler: Sampler, sampling: Sampling, stretch: Stretch, cause: Cause, detail: str) -> Step:
    """A stretch that is not simulated at all."""
    restart = Restart(_standing(sampler, stretch))
    if cause == "budget":  # the records are close together, so what is hidden has hardly changed
        known = sampling.pool or (sampling.restart and sampling.restart.known) or None
        hidden = frozenset(sampler.simulator.names) - stretch.readings.keys()
        restart = Restart(restart.stretch, known, hidden if known else frozenset())
    return Step(stopped(sampling, restart).doubting(cause, detail), cause, detail)


def missing(sampler: Sampler, restart: Restart) -> list[str]:
    """The states without which sampling cannot start."""
    model = sampler.model
    return [
        name
        for name in model.states
        if name not in {*restart.stretch.readings, *restart.keep, *model.initial}
    ]


def opened(effort: Effort, sampling: Sampling) -> Sliced[Step]:
    """Draws the pool at the record where sampling starts."""
    restart, sampler, required = sampling.restart, effort.sampler, effort.required
    assert restart is not None
    stretch = replace(restart.stretch)
    origin = origins.in_box(sampler, stretch, restart.known, restart.keep)
    origin.age = None if sampling.whole else stretch.leg.end - sampling.began
    epoch, target = Epoch(effort.key(), origin), 1.5 * required
    drawn = yield from draw(effort, epoch, (), target, effort.budget / 100, required)
    stretch.share = drawn.pool.valid / drawn.tries
    aimed = drawn.pool.valid < required and not drawn.breakdown
    if aimed:
        yield
        epoch = Epoch(effort.key(), origin, (plan_aim(effort, origin, stretch),))
        drawn = yield from draw(effort, epoch, (), target, effort.left, required)
    pool = drawn.pool
    if drawn.breakdown:
        return failed(
            sampler, sampling, stretch, "numeric", diagnosis.breakdown_text(sampler, drawn.breakdown)
        )
    if pool.valid < required:
        cause: Cause = "budget" if pool.count else "mismatch"
        return failed(
            sampler, sampling, stretch, cause, f"hardly any state fits the record at t={stretch.leg.end}"
        )
    stretch.figures, stretch.clearance = pool.figures, pool.clearance
    start = None if aimed else origin
    return Step(
        replace(sampling, pool=pool, restart=None, ring=(pool,), recent=(stretch,), origin=start, rooted=True)
    )


def _standing(sampler: Sampler, stretch: Stretch) -> Stretch:
    return sampler.along(standing_at(stretch.leg), stretch)


def stopped(sampling: Sampling, restart: Restart) -> Sampling:
    stretch, known = restart.stretch, restart.known
    if known and known.epoch.origin:  # its past is of no more use
        restart = replace(
            restart, known=replace(known, epoch=Epoch(known.epoch.key, None), stretches=(known.stretch,))
        )
    return Sampling(
        index=stretch.index,
        t=stretch.leg.end,
        inputs=stretch.leg.inputs,
        since=stretch.leg.end,
        restart=restart,
        whole=False,
        failed_at=sampling.failed_at,
        doubt=sampling.doubt,
        doubt_detail=sampling.doubt_detail,
        began=sampling.began,
    )
