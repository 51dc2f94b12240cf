"""The random generators that users' code can reach, borrowed for a while and given back as they were."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

_in_use = threading.RLock()


class Borrowed:
    def __init__(self, source: Any, rank: int) -> None:
        self.source = source
        self._offset = rank * 0x9E3779B97F4A7C15  # two generators of one kind must not draw the same numbers
        self._found = self._state()

    def _state(self) -> Any:
        if isinstance(self.source, np.random.Generator):
            return self.source.bit_generator.state
        return self.source.getstate() if self._is_python() else self.source.get_state(legacy=False)

    def _is_python(self) -> bool:
        return self.source is random or isinstance(self.source, random.Random)

    def drawn_from(self) -> bool:
        return not _same(self._state(), self._found)

    def seed(self, seed: int) -> None:
        seed = (seed + self._offset) % 2**64
        if isinstance(self.source, np.random.Generator):
            self.source.bit_generator.state = type(self.source.bit_generator)(seed).state
        else:
            self.source.seed(seed if self._is_python() else (seed >> 32, seed & 0xFFFFFFFF))

    def give_back(self) -> None:
        if isinstance(self.source, np.random.Generator):
            self.source.bit_generator.state = self._found
        else:
            (self.source.setstate if self._is_python() else self.source.set_state)(self._found)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return all(_same(value, second[key]) for key, value in first.items())
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second


@contextmanager
def borrowed(function: Callable[..., Any]) -> Iterator[list[Borrowed]]:
    """`random`, `numpy.random`, and generators in the function's module, closure, defaults or object."""
    nearby = [*getattr(function, "__globals__", {}).values(), *(getattr(function, "__defaults__", ()) or ())]
    nearby += getattr(getattr(function, "__self__", function), "__dict__", {}).values()
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not assigned yet
            nearby.append(cell.cell_contents)
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    own = {id(each): each for each in nearby if type(each) in kinds}
    with _in_use:
        generators = [
            Borrowed(source, rank) for rank, source in enumerate((random, np.random, *own.values()))
        ]
        try:
            yield generators
        finally:
            for generator in generators:
                generator.give_back()
