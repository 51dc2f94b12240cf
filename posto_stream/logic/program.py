"""Terms as a flat program on rows of lanes.

A row has one value for each trajectory. A term that is read again later lives in a ring of memory rows,
indexed by the step, so nothing is ever moved.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from posto_stream.logic import packing
from posto_stream.logic.terms import Term

_OPS = (
    "min", "max", "probe", "late", "during", "neg", "copy", "pack", "unpack", "since", "countdown", "report",
    "tick",
)  # fmt: skip
MIN, MAX, PROBE, LATE, DURING, NEG, COPY, PACK, UNPACK, SINCE, COUNTDOWN, REPORT, TICK = range(len(_OPS))
LENGTH = 15  # of an instruction: its op, three places (a result and two arguments), and two numbers

EXACT_ROWS = 512
"""Rings that would take more rows than this together are packed, but for the shortest."""

_SHORT_RING = 17

DOUBT = 2.0**-1010
"""The margin where a violation hangs on a past that is not known. It is smaller than any true one.

A violation rises with all that it remembers, so -DOUBT in the memory hides only the uncertain ones.
"""


class Place(NamedTuple):
    """At step t, the row `first + (t - delay >> shift) % size`."""

    first: int
    size: int = 1
    delay: int = 0
    shift: int = 0  # not 0 in a packed ring


class Code(NamedTuple):
    program: np.ndarray
    memory: np.ndarray  # as a run starts
    unknown: np.ndarray  # the memory of a past that is not known
    scratch: int
    kept: dict[Term, int]  # the memory row of each term that has one to itself


def _needed(roots: Sequence[Term]) -> list[Term]:
    found, waiting = set(), list(roots)
    while waiting:
        if (term := waiting.pop()) not in found:
            found.add(term)
            waiting.extend(term.args)
    return sorted(found, key=lambda term: term.index)


class _Ring(NamedTuple):
    rows: int
    packed: bool


def _rings(terms: list[Term]) -> dict[tuple[Term, bool], _Ring]:
    """By the term that a ring holds, and what it holds before the run."""
    sizes: dict[tuple[Term, bool], int] = {}
    for term in terms:
        if term.op == "earlier":
            steps, before = term.detail
            sizes[term.args[0], before] = max(steps + 1, sizes.get((term.args[0], before), 0))
    longest = _SHORT_RING if sum(sizes.values()) > EXACT_ROWS else math.inf
    return {
        key: _Ring(size, False) if size <= longest else _Ring(packing.words(size), True)
        for key, size in sizes.items()
    }


def memory_rows(roots: Sequence[Term]) -> int:
    return sum(ring.rows for ring in _rings(_needed(roots)).values())


def assemble(violations: Sequence[Term], others: Sequence[Term], probes: int) -> Code:
    """Rows are probes, an output for each violation, memory and scratch.

    The memory begins with the run's age, which is negated at a sample where the run is taken up again.
    """
    terms = _needed([*violations, *others])
    base, memory, unknown = probes + len(violations), [0.0], [0.0]

    def reserve(size: int, value: float, packed: bool = False) -> Place:
        for rows, each in ((memory, value), (unknown, value and -DOUBT)):
            rows.extend([packing.filled(each) if packed else each] * size)
        return Place(base + len(memory) - size, size, 0, packing.SHIFT * packed)

    rings = {
        key: reserve(rows, math.inf if key[1] else -math.inf, packed)
        for key, (rows, packed) in _rings(terms).items()
    }
    places = {
        term: reserve(1, -term.detail[0] * math.inf if term.op == "since" else 0.0)
        for term in terms
        if term.op in ("since", "countdown")
    }
    kept = {term: place.first - base for term, place in places.items()}
    last_use = {arg: term for term in terms if term.op != "earlier" for arg in term.args}
    program: list[float] = []
    age, first_scratch, scratch, free = Place(base), base + len(memory), 0, list[Place]()

    def emit(op: str, result: Place, *args: Place, numbers: tuple[Any, ...] = ()) -> None:
        first, second = (*args, age, age)[:2]
        program.extend([_OPS.index(op), *result, *first, *second, *(*numbers, 0, 0)[:2]])

    for term in terms:
        own_rings = [rings[term, before] for before in (False, True) if (term, before) in rings]
        if term.op == "earlier":
            op, args = "unpack", [rings[term.args[0], term.detail[1]]._replace(delay=term.detail[0])]
        else:
            op = term.op
            args = [Place(term.detail[0])] if op == "probe" else [places[arg] for arg in term.args]
        if op == "unpack" and not args[0].shift:
            places[term] = args[0]
        else:
            if term not in places and own_rings and not own_rings[-1].shift:
                places[term] = own_rings.pop()
            if term not in places and not free:
                free.append(Place(first_scratch + scratch))
                scratch += 1
            if term not in places:
                places[term] = free.pop()
            emit(op, places[term], *args, numbers=term.detail)
        for ring in own_rings:
            emit("pack" if ring.shift else "copy", ring, places[term])
        for output, violation in enumerate(violations, probes):
            if violation is term:
                emit("report", Place(output), places[term])
        ended = {arg for arg in (*term.args, term) if last_use.get(arg, arg) is term}
        free += sorted(places[arg] for arg in ended if places[arg].first >= first_scratch)
    emit("tick", age)
    listing = np.array([len(program) + 1, *program], dtype=np.float64)
    return Code(listing, np.array(memory), np.array(unknown), scratch, kept)
