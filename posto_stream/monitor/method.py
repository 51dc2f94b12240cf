"""Whether a stretch is tried blind or aimed. Pilots decide, and cost a small part of what they could save."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.monitor import aiming, ancestry, jolts, origins
from posto_stream.monitor.drawing import draw, starts_from
from posto_stream.monitor.effort import Effort, Sliced
from posto_stream.monitor.pools import Aim, Epoch, Origin, Pool, Stretch

_GROWTH, _ROUNDS = 4, 4
_SURE = 10  # effective trajectories, from which a share is taken at its word


class _Pilot(NamedTuple):
    aim: Aim | None
    tries: int = 0
    valid: float = 0.0
    chance: float = 0.0


def planned_epoch(
    effort: Effort, origin: Origin, stretches: Sequence[Stretch], parted: bool = False
) -> Epoch:
    """Each stretch is tried as it was when new. The first may also aim the start, if that is free to move."""
    epoch = ancestry.epoch_from(origin, effort.key(), parted)
    aims = [stretch.aim if stretch.aim and not stretch.aim.start_normals else None for stretch in stretches]
    if stretches and (aim := stretches[0].aim) and (aim.start_normals or origins.normal_count(origin)):
        fresh = plan_aim(effort, origin, stretches[0], aim.unaimed)
        aims[0] = fresh and replace(fresh, jolts=aim.jolts)
    epoch.aims = tuple(aims)
    return epoch


def plan_aim(effort: Effort, origin: Origin, stretch: Stretch, unaimed: tuple[int, ...] = ()) -> Aim | None:
    sampler, count = effort.sampler, origins.normal_count(origin)
    if not aiming.can_aim(sampler, stretch, count):
        return None
    aim, steps = aiming.plan(sampler, stretch, starts_from(sampler, origin, np.arange(4)), count, unaimed)
    effort.charge(steps)
    return aim


def choose(
    effort: Effort, origin: Origin, stretch: Stretch, before: Stretch | None, advanced: Pool
) -> Sliced[None]:
    """Sets the stretch's aim, share and chance. `advanced` is what blind tries have given so far."""
    if (aim := plan_aim(effort, origin, stretch)) is None:
        return
    if not advanced.count and before and before.aim and before.share and not len(aim.jolts):
        stretch.aim, stretch.share = aim, before.share
        return
    blind = _Pilot(None, effort.required, advanced.valid, stretch.chance)
    if _worth(effort, stretch, blind) < 0.5 / effort.try_cost(stretch, aim):
        yield from _contest(
            effort, origin, stretch, [blind, _Pilot(aim)], 256 * effort.try_cost(stretch, aim)
        )


def reconsider(effort: Effort, origin: Origin, stretch: Stretch, previous: Pool) -> Sliced[None]:
    """After the first choice has failed, also leaves to chance the readings that blind tries often hit.

    Those are the ones that spoil an aim: a value where the model saturates, or a box so wide that the way
    through the tighter ones bends within it.
    """
    rates = aiming.hit_rates(effort.sampler, stretch, previous)
    easiest = np.argsort(-rates).tolist()
    counts = {int((np.cumprod(rates[easiest]) >= least).sum()) for least in (2, 0.03, 0.001)}
    aims = [plan_aim(effort, origin, stretch, tuple(easiest[:count])) for count in sorted(counts)]
    shares = stretch.aim.jolts if stretch.aim else None
    rivals = [_Pilot(aim if shares is None else replace(aim, jolts=shares)) for aim in aims if aim]
    if rivals:
        yield from _contest(effort, origin, stretch, [_Pilot(None), *rivals], effort.budget / 400)


def _worth(effort: Effort, stretch: Stretch, pilot: _Pilot, luck: float = -0.9) -> float:
    """Effective trajectories for a step. Uneven weights always make one, however far short a pilot falls."""
    return max(pilot.valid + luck, 0) / pilot.tries / effort.try_cost(stretch, pilot.aim)


def _contest(
    effort: Effort, origin: Origin, stretch: Stretch, pilots: list[_Pilot], cost: float
) -> Sliced[None]:
    """Rounds of pilots, each dearer than the last, until the winner is plain or cheap enough."""
    for _ in range(_ROUNDS):
        for k, pilot in enumerate(pilots):
            tries = cost / effort.try_cost(stretch, pilot.aim)
            if not pilot.tries or (tries > 3 * pilot.tries and _has_more_to_tell(pilot)):
                pilots[k] = yield from _pilot(effort, origin, stretch, pilot.aim, max(tries, 64))
        # A method that finds far less than another does has overlooked a way into the box.
        found = max(each.chance * (1 if each.valid >= 3 else 0.1) for each in pilots)
        best = max(
            reversed(pilots), key=lambda each: (5 * each.chance >= found, _worth(effort, stretch, each))
        )
        worth, cost = _worth(effort, stretch, best), _GROWTH * cost
        pilots = [each for each in pilots if each is best or _worth(effort, stretch, each, 3) > worth / 2]
        if 4 * cost * worth > effort.required or cost * len(pilots) > effort.left / 10:
            break
    stretch.aim, stretch.share, stretch.chance = best.aim, best.valid / best.tries, best.chance


def _has_more_to_tell(pilot: _Pilot) -> bool:
    return pilot.valid < _SURE or bool(pilot.aim and len(pilot.aim.jolts))


def _pilot(effort: Effort, origin: Origin, stretch: Stretch, aim: Aim | None, tries: float) -> Sliced[_Pilot]:
    epoch = Epoch(effort.key(), origin, (aim,))
    drawn = yield from draw(effort, epoch, (stretch,), tries, 0, tries)
    if aim and len(aim.jolts) and drawn.pool.count:
        aim = replace(aim, jolts=jolts.learnt(effort.sampler.model, stretch, aim, epoch.key, drawn.pool))
    return _Pilot(aim, drawn.tries, drawn.pool.valid, drawn.chance)
