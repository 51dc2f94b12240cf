"""Whether a stretch is tried blind or aimed. Pilots decide, and cost a small part of what they could save."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.monitor import aiming, ancestry, jolts, origins
from posto_stream.monitor.drawing import draw, starts_from
from posto_stream.monitor.effort import Effort, Sliced
from posto_stream.monitor.pools import Aim, Epoch, Origin, Pool, Stretch

_FIRST_PILOT, _GROWTH, _PILOTS = 256, 4, 4
_SURE = 10  # effective trajectories, from which a share is taken at its word


class _Pilot(NamedTuple):
    aim: Aim | None
    valid: float
    share: float
    chance: float


def planned_epoch(
    effort: Effort, origin: Origin, stretches: Sequence[Stretch], parted: bool = False
) -> Epoch:
    """Each stretch is tried as it was when new. The first may also aim the start, if that is free to move."""
    epoch = ancestry.epoch_from(origin, effort.key(), parted)
    aims = [stretch.aim if stretch.aim and not stretch.aim.start_normals else None for stretch in stretches]
    if stretches and (aim := stretches[0].aim) and (aim.start_normals or origins.normal_count(origin)):
        fresh = plan_aim(effort, origin, stretches[0])
        aims[0] = fresh and replace(fresh, jolts=aim.jolts)
    epoch.aims = tuple(aims)
    return epoch


def plan_aim(effort: Effort, origin: Origin, stretch: Stretch) -> Aim | None:
    sampler, count = effort.sampler, origins.normal_count(origin)
    if not aiming.can_aim(sampler, stretch, count):
        return None
    aim, steps = aiming.plan(sampler, stretch, starts_from(sampler, origin, np.arange(4)), count)
    effort.charge(steps)
    return aim


def choose(effort: Effort, origin: Origin, stretch: Stretch, before: Stretch, advanced: Pool) -> Sliced[None]:
    """Sets the stretch's aim, share and chance. `advanced` is what blind tries have given so far."""
    if (aim := plan_aim(effort, origin, stretch)) is None:
        return
    if not advanced.count and before.aim and before.share and not len(aim.jolts):
        stretch.aim, stretch.share = aim, before.share
        return

    def worth(pilot: _Pilot) -> float:
        # Uneven weights always make one effective trajectory, however far short the pilot falls.
        sure = pilot.share * (1 - 0.9 / pilot.valid) if pilot.valid else 0.0
        return sure / effort.try_cost(stretch, pilot.aim)

    best = blind = _Pilot(None, advanced.valid, stretch.share, stretch.chance)
    if worth(blind) > 0.5 / effort.try_cost(stretch, aim):
        return
    for tries in (_FIRST_PILOT * _GROWTH**round_ for round_ in range(_PILOTS)):
        cost = tries * effort.try_cost(stretch, aim)
        aimed, epoch, pool = yield from _pilot(effort, origin, stretch, aim, tries)
        if tries > _FIRST_PILOT and blind.valid < _SURE:
            blind, _, _ = yield from _pilot(
                effort, origin, stretch, None, cost / effort.try_cost(stretch, None)
            )
        # A method that finds far less than the other does has overlooked a way into the box.
        rivals = [each for each in (blind, aimed) if each.valid]
        found = max((each.chance * (1 if each.valid >= 3 else 0.1) for each in rivals), default=0.0)
        best = max(rivals, key=lambda each: (5 * each.chance >= found, worth(each)), default=aimed)
        if pool.count and len(aim.jolts):
            aim = replace(aim, jolts=jolts.learnt(effort.sampler.model, stretch, aim, epoch.key, pool))
        rest = effort.required / worth(best) if best.valid else math.inf
        if rest < 4 * _GROWTH * cost or _GROWTH * cost > effort.left / 20:
            break
        if not len(aim.jolts) and best.valid >= _SURE:
            break
    stretch.aim, stretch.share, stretch.chance = best.aim and aim, best.share, best.chance


def _pilot(
    effort: Effort, origin: Origin, stretch: Stretch, aim: Aim | None, tries: float
) -> Sliced[tuple[_Pilot, Epoch, Pool]]:
    epoch = Epoch(effort.key(), origin, (aim,))
    drawn = yield from draw(effort, epoch, (stretch,), tries, 0, tries)
    return _Pilot(aim, drawn.pool.valid, drawn.pool.valid / drawn.tries, drawn.chance), epoch, drawn.pool
