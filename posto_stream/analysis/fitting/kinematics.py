"""Which signals move which: a climb rate moves an altitude, and a speed and a heading move a place."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid

from posto_stream.analysis.trips import Series

EXPLAINED = 0.6
"""The share of a signal's changes that others must explain to be taken as its drive."""

_SPAN = 5  # readings over which a change is taken, to see past their noise

Recording = Mapping[str, Sequence[Series]]
"""Each signal's series on each trip."""


class Drive(NamedTuple):
    """The rate of a signal: gains[0] * speed, or speed * (gains[0] * cos + gains[1] * sin) of a heading."""

    speed: str
    heading: str | None
    radians: float  # to one unit of the heading
    gains: tuple[float, ...] = ()

    @property
    def sources(self) -> set[str]:
        return {self.speed, self.heading or self.speed}


def find_drives(recording: Recording, periods: Mapping[str, float]) -> dict[str, Drive]:
    """The best explanation of each signal that has one. No signal drives itself by way of others."""
    found = []
    for name in recording:
        for drive in _candidates([other for other in recording if other != name], periods):
            explained, gains = _regress(recording, name, drive)
            if explained > EXPLAINED:
                found.append((explained - 0.01 * len(gains), name, drive._replace(gains=gains)))
    drives: dict[str, Drive] = {}

    def rests_on(drive: Drive, name: str) -> bool:
        return any(
            each == name or (each in drives and rests_on(drives[each], name)) for each in drive.sources
        )

    for _, name, drive in sorted(found, key=lambda each: -each[0]):
        if name not in drives and not rests_on(drive, name):
            drives[name] = drive
    return drives


def undriven(recording: Recording, name: str, drive: Drive) -> list[Series]:
    """What is left of a signal once its drive is taken out."""
    return [
        own._replace(values=own.values - np.array(drive.gains) @ travel)
        for own, travel in zip(recording[name], _travel(recording, name, drive), strict=True)
    ]


def form_of(signals: Sequence[str], drives: Mapping[str, Drive]) -> str:
    if any(drive.heading for drive in drives.values()):
        return "planar vehicle"
    axes = len(set(signals) - {drive.speed for drive in drives.values()})
    return "3-D flyer" if axes == len(drives) == 3 else "one axis" if axes == 1 else f"{axes} axes"


def _candidates(others: Sequence[str], periods: Mapping[str, float]) -> Iterator[Drive]:
    for speed in others:
        if speed not in periods:
            yield Drive(speed, None, 0.0)
    for speed, heading in permutations(others, 2):
        if heading in periods and speed not in periods:
            yield Drive(speed, heading, math.tau / periods[heading])


def _travel(recording: Recording, name: str, drive: Drive) -> Iterator[np.ndarray]:
    """On each trip, the integral of each of the drive's terms, at the times of the signal's readings."""
    for index, own in enumerate(recording[name]):
        speed = recording[drive.speed][index]
        terms = speed.values[None]
        if drive.heading:
            heading = recording[drive.heading][index]
            angle = drive.radians * np.interp(speed.times, heading.times, heading.values)
            terms = speed.values * np.array([np.cos(angle), np.sin(angle)])
        integrals = cumulative_trapezoid(terms, speed.times, initial=0)
        yield np.array([np.interp(own.times, speed.times, integral) for integral in integrals])


def _regress(recording: Recording, name: str, drive: Drive) -> tuple[float, tuple[float, ...]]:
    changes = np.concatenate([own.values[_SPAN:] - own.values[:-_SPAN] for own in recording[name]])
    terms = np.hstack(
        [travel[:, _SPAN:] - travel[:, :-_SPAN] for travel in _travel(recording, name, drive)]
    ).T
    if len(changes) < 4 * _SPAN or not changes.var() > 0:
        return 0.0, ()
    gains = np.linalg.lstsq(terms, changes)[0]
    # About their mean, or any steady signal would explain a steady drift.
    return float(1 - np.mean((changes - terms @ gains) ** 2) / changes.var()), tuple(map(float, gains))
