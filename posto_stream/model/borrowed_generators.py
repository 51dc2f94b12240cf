"""The random generators that users' code can reach, borrowed for a while and given back as they were."""

import ctypes
import pickle
import random
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

_in_use = threading.RLock()
_TWISTER_BYTES = 4 * 625  # the words of a Mersenne Twister, and its place among them
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


class Borrowed:
    """One that is idle is watched but not saved: saving NumPy's costs more than a step of a whole pool."""

    def __init__(self, source: Any, rank: int, *, saved: bool) -> None:
        self.source = source
        self._offset = rank * 0x9E3779B97F4A7C15  # two generators of one kind must not draw the same numbers
        self._found = self._state() if saved else None
        self._mark = self._current_mark()

    def _state(self) -> Any:
        if isinstance(self.source, np.random.Generator):
            return self.source.bit_generator.state
        return self.source.getstate() if self._is_python() else self.source.get_state(legacy=False)

    def _current_mark(self) -> object:
        """Something that changes with every draw."""
        if self._is_python():
            return self.source.getstate()
        if self.source is np.random and type(bits := np.random.get_bit_generator()) is np.random.MT19937:
            return ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)
        return pickle.dumps(self._state())

    def _is_python(self) -> bool:
        return self.source is random or isinstance(self.source, random.Random)

    def drawn_from(self) -> bool:
        return self._current_mark() != self._mark

    def seed(self, seed: int) -> None:
        seed = (seed + self._offset) % 2**64
        if self._is_python():
            self.source.seed(seed)
        elif not isinstance(self.source, np.random.Generator):
            self.source.seed((seed ^ seed >> 32) & 0xFFFFFFFF)  # a longer seed takes five times as long
        elif type(bits := self.source.bit_generator) is np.random.PCG64:
            words: Any = {"state": seed * _PCG_MULTIPLIER % 2**128, "inc": 2 * seed + 1}
            bits.state = {"bit_generator": "PCG64", "state": words, "has_uint32": 0, "uinteger": 0}
        else:
            bits.state = type(bits)(seed).state

    def give_back(self) -> None:
        if self._found is None:
            return
        if isinstance(self.source, np.random.Generator):
            self.source.bit_generator.state = self._found
        else:
            (self.source.setstate if self._is_python() else self.source.set_state)(self._found)


@contextmanager
def borrowed(function: Callable[..., Any], idle: Container[int] = ()) -> Iterator[list[Borrowed]]:
    """`random`, `numpy.random`, and generators in the function's module, closure, defaults or object.

    Those whose rank is in `idle` are not expected to be drawn from, and are not restored if they are.
    """
    nearby = [*getattr(function, "__globals__", {}).values(), *(getattr(function, "__defaults__", ()) or ())]
    nearby += getattr(getattr(function, "__self__", function), "__dict__", {}).values()
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not assigned yet
            nearby.append(cell.cell_contents)
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    own = {id(each): each for each in nearby if type(each) in kinds}
    with _in_use:
        generators = [
            Borrowed(source, rank, saved=rank not in idle)
            for rank, source in enumerate((random, np.random, *own.values()))
        ]
        try:
            yield generators
        finally:
            for generator in generators:
                generator.give_back()
