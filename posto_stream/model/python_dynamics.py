"""A user's Python function as a model's dynamics, in each of its three forms."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import isfinite, nan
from typing import Any

import numpy as np

from posto_stream.errors import InputError
from posto_stream.model.borrowed_generators import Borrowed, borrowed

_GENERATOR_NAMES = ("rng", "generator", "gen", "random")
_LONGEST_PROBE = 4096


def dynamics_of(function: Callable[..., Any], *, whole: bool = False) -> "PythonDynamics":
    """The form is told by the parameters: (state), (states, rng) or (initial_states, T).

    The first two may also take `t`. With `whole`, any second parameter but `t` and `rng` is T.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise InputError(f"the step must be a Python function, not a {type(function).__name__}") from None
    extras = [
        each.name
        for each in parameters[1:]
        if each.name in ("t", "rng") or (each.default is each.empty and "VAR" not in each.kind.name)
    ]
    others = [name for name in extras if name != "t"]
    if parameters and not others:
        return _OneByOne(function, extras)
    if len(others) == 1 and others[0] in _GENERATOR_NAMES:
        return _Vectorised(function, extras)
    if extras == ["T"] or (whole and len(extras) == 1):
        return _WholeTrajectories(function, extras)
    raise InputError(
        f"{_name(function)} must take (state), (states, rng) or (initial_states, T); "
        "the first two may also take t"
    )


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


@contextmanager
def users_code(file: str) -> Iterator[None]:
    """Turn a failure inside into a message that names the last line that ran in `file`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == file]
        if isinstance(error, SyntaxError) and not own:
            raise InputError(f"{file}, line {error.lineno}: {error.msg}") from None
        if isinstance(error, InputError) and not own:
            raise
        last = (own or frames)[-1]
        raise InputError(f"{last.filename}, line {last.lineno}: {type(error).__name__}: {error}") from error


class PythonDynamics:
    cost: float

    def __init__(self, function: Callable[..., Any], extras: list[str]) -> None:
        self.function, self.extras = function, extras
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._file = code.co_filename if code else ""
        self._place = (f"{self._file}, line {code.co_firstlineno}: " if code else "") + _name(function)
        self._seeded: set[int] = set()  # generators that it was seen to use; seeding the others wastes time
        self._idle: set[int] = set()
        self._calls = 0

    def __call__(self, states: np.ndarray, t: int, steps: int, seeds: np.ndarray) -> np.ndarray:
        if not steps or not len(seeds):
            return np.empty((steps, *states.shape))
        seeds = np.asarray(seeds).astype(np.uint64)
        with (
            users_code(self._file),
            borrowed(self.function, self._idle) as generators,
            np.errstate(all="ignore"),
        ):
            result = self._reproducibly(states, int(t), steps, seeds, generators)
            self._calls += 1
            if self._calls.bit_count() == 1:  # ever more rarely
                again = self._reproducibly(states[:, -1:], int(t), steps, seeds[-1:], generators)
                self._expect_equal(
                    result[:8, :, -1:],
                    again[:8],
                    "gives different results for the same state and seed, so no counterexample could be "
                    "recomputed; keep all memory in the state, treat trajectories apart, and draw from "
                    "random, numpy.random or rng",
                )
        return result

    def _reproducibly(
        self, states: np.ndarray, t: int, steps: int, seeds: np.ndarray, generators: list[Borrowed]
    ) -> np.ndarray:
        while True:
            known = set(self._seeded)
            used = [each for index, each in enumerate(generators) if index in known]
            result = self._run(states, t, steps, seeds, used)
            fresh = {i for i, each in enumerate(generators) if i not in known and each.drawn_from()}
            if not fresh:
                self._idle = set(range(len(generators))) - known
                return result
            self._seeded |= fresh

    def _run(
        self, states: np.ndarray, t: int, steps: int, seeds: np.ndarray, used: list[Borrowed]
    ) -> np.ndarray:
        if not used:
            try:
                return self._together(states, t, steps, seeds)
            except OverflowError:
                pass  # find out whose it is
        result = np.full((steps, *states.shape), nan)
        for lane in _seeded_lanes(seeds, used):
            alone = slice(lane, lane + 1)
            try:
                result[:, :, alone] = self._together(states[:, alone], t, steps, seeds[alone])
            except OverflowError:
                continue
        return result

    def _together(self, states: np.ndarray, t: int, steps: int, seeds: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _as_array(self, returned: Any, shape: tuple[int, ...], wanted: str) -> np.ndarray:
        try:
            array = np.asarray(returned)
            if array.dtype.kind in "fiub" and np.squeeze(array).shape == tuple(n for n in shape if n != 1):
                return array.astype(np.float64, copy=False).reshape(shape)
        except ValueError:  # ragged
            pass
        raise InputError(f"{self._place} must return {wanted}")

    def _expect_equal(self, first: np.ndarray, second: np.ndarray, problem: str) -> None:
        if not np.allclose(first, second, rtol=1e-5, atol=1e-9, equal_nan=True):
            raise InputError(f"{self._place} {problem}")


def _seeded_lanes(seeds: np.ndarray, used: list[Borrowed]) -> Iterator[int]:
    for lane, seed in enumerate(seeds.tolist()):
        for generator in used:
            generator.seed(seed)
        yield lane


class _OneByOne(PythonDynamics):
    """f(state) -> the next state."""

    cost = 1000.0

    def _run(
        self, states: np.ndarray, t: int, steps: int, seeds: np.ndarray, used: list[Borrowed]
    ) -> np.ndarray:
        function, timed, size = self.function, bool(self.extras), len(states)
        wanted = f"one number for each of the {size} states"
        starts, lost = states.T.tolist(), (nan,) * size
        flat: list[Any] = []
        for lane in _seeded_lanes(seeds, used):
            state = tuple(starts[lane])
            for step in range(t, t + steps):
                try:
                    following = function(state, t=step) if timed else function(state)
                except (ArithmeticError, ValueError) as error:
                    if not isinstance(error, OverflowError) and all(map(isfinite, state)):
                        raise
                    flat += lost * (t + steps - step)
                    break
                if type(following) is not tuple or len(following) != size:
                    following = tuple(self._as_array(following, (size,), wanted).tolist())
                state = following
                flat += state
        result = self._as_array(flat, (len(flat),), wanted)
        return np.ascontiguousarray(result.reshape(len(seeds), steps, size).transpose(1, 2, 0))


class _Vectorised(PythonDynamics):
    """f(states, rng) -> the next states, with a row for each state and a column for each trajectory."""

    cost = 30.0

    def _together(self, states: np.ndarray, t: int, steps: int, seeds: np.ndarray) -> np.ndarray:
        from posto_stream.model.keyed_generator import KeyedGenerator

        generator, result = KeyedGenerator(seeds), np.empty((steps, *states.shape))
        extras: dict[str, Any] = dict.fromkeys(self.extras, generator)
        wanted = f"one array for each of the {len(states)} states, with an entry for each trajectory"
        for step, following in enumerate(result, t):
            if "t" in extras:
                extras["t"] = step
            rows = self.function(states.copy(), **extras)  # a copy, since it may write in place
            listed = isinstance(rows, (tuple, list))
            if listed and len(rows) == len(states) and all(_is_row(row, len(seeds)) for row in rows):
                for index, row in enumerate(rows):
                    following[index] = row
            else:
                rows = (
                    [np.full(len(seeds), row) if np.isscalar(row) else row for row in rows]
                    if listed
                    else rows
                )
                following[:] = self._as_array(rows, states.shape, wanted)
            states = following
        return result


def _is_row(row: Any, lanes: int) -> bool:
    return type(row) is np.ndarray and row.shape == (lanes,) and row.dtype.kind == "f"


class _WholeTrajectories(PythonDynamics):
    """f(initial_states, T) -> a trajectory of T states for each, which starts with the initial one."""

    cost = 1000.0
    _probed = 0

    def __call__(self, states: np.ndarray, t: int, steps: int, seeds: np.ndarray) -> np.ndarray:
        result = super().__call__(states, t, steps, seeds)
        reach = min(abs(int(t)) + steps, _LONGEST_PROBE)
        if result.size and reach > self._probed and not self._seeded:
            # It is started afresh at each record, which is right only if it does not count its own steps.
            self._probed = length = 2 * reach
            whole = super().__call__(states[:, :1], t, length, seeds[:1])
            rest = super().__call__(whole[0], t, length - 1, seeds[:1])
            if not self._seeded:
                problem = "depends on how many steps it has taken; keep a counter in the state instead"
                self._expect_equal(whole[1:], rest, problem)
        return result

    def _together(self, states: np.ndarray, t: int, steps: int, seeds: np.ndarray) -> np.ndarray:
        returned = self.function(states.T.tolist(), steps + 1)
        wanted = f"for each initial state a trajectory of T states of {len(states)} numbers"
        paths = self._as_array(returned, (len(seeds), steps + 1, len(states)), wanted)
        self._expect_equal(paths[:, 0], states.T, "must begin each trajectory with its initial state")
        return np.ascontiguousarray(paths[:, 1:].transpose(1, 2, 0))
