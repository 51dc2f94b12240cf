"""Posto's development mode: a script sets the step function, then simulates, logs and checks."""

import json
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from posto_stream.analysis.posto_inputs import checked_mode, initial_box
from posto_stream.analysis.safety import check_log, read_whole_log, save_findings
from posto_stream.analysis.simulations import Behaviour, GeneratedLog, make_log, saved_lines, show_behaviour
from posto_stream.errors import InputError, printable
from posto_stream.events import Verdict
from posto_stream.model.keys import derive
from posto_stream.model.loading import (
    GivenConstraints,
    States,
    load_model,
    model_from_dynamics,
    model_from_network,
    with_constraints,
)
from posto_stream.model.model import Model
from posto_stream.model.networks import Network, load_network
from posto_stream.model.python_dynamics import dynamics_of
from posto_stream.monitor.settings import Settings
from posto_stream.publish.status import status

if TYPE_CHECKING:
    from posto_stream.model.simulator import Simulator

State = tuple[float, ...]


class Predictor:
    """A network with the methods of a Keras model that scripts call."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.input_shape, self.output_shape = (None, network.inputs), (None, network.outputs)

    def predict(self, x: Any, *_: Any, **__: Any) -> np.ndarray:
        return self._network.predict(x)

    predict_on_batch = __call__ = predict


class LoadedModel:
    """`system.model`. Its `getNextState` may be replaced, and its `model` is the network, if there is one."""

    def __init__(self, step: Callable[..., Any], network: Network | None) -> None:
        self.getNextState = step
        self.model = network and Predictor(network)


class System:
    """Set `getNextState` to f(state) or f(states, rng), or `model.getNextState` to f(initial_states, T).

    With neither, the file at `model_path` gives the dynamics.
    """

    def __init__(
        self,
        log_path: str | PathLike[str],
        mode: str | None = None,
        model_path: str | PathLike[str] | None = None,
        states: States = None,
        constraints: GivenConstraints = None,
        *,
        seed: int = 0,
        confidence: float = 0.99,
        plots: bool = True,
    ) -> None:
        self.log_path, self.seed, self.confidence, self.plots = log_path, seed, confidence, plots
        self.state_names, self.constraints = states or _states_in(constraints), constraints
        self.mode = checked_mode(model_path, mode) if model_path else mode
        self._network = self._loaded = None
        if model_path and self.mode == "ann":
            self._network = load_network(Path(model_path))
        elif model_path:
            self._loaded = load_model(model_path, states=states, constraints=constraints)
            self.state_names = self._loaded.states
        self._name = Path(model_path or log_path).stem
        self._own_step = self._own_trajectories if self._network else self._own_next_state
        self.model = LoadedModel(self._own_step, self._network)
        self._draws = 0

    def getNextState(self, state: Sequence[float]) -> State:
        """One step of the model file. A replacement may call the original."""
        return self._own_next_state(state)

    def as_model(self) -> Model:
        """The model as it stands now, for a Monitor or for `check`."""
        if getattr(self.getNextState, "__func__", None) is not System.getNextState:
            dynamics = dynamics_of(self.getNextState)
        elif self.model.getNextState is not self._own_step:
            dynamics = dynamics_of(self.model.getNextState, whole=True)
        else:
            return with_constraints(self._from_file, self.constraints or None)
        if not self.state_names:
            raise InputError('name the states, as in System(log_path, states=["x", "y"])')
        inherited = [each.text for each in self._loaded.constraints] if self._loaded else []
        code = getattr(dynamics.function, "__code__", None)
        identity = repr((code and (code.co_code, code.co_names), self._network and self._network.digest))
        constraints = self.constraints or inherited or None
        return model_from_dynamics(dynamics, self.state_names, constraints, self._name, identity)

    def behaviour(self, init_set: Any, T: int) -> Behaviour:
        """Plot random trajectories from `init_set`, a [low, high] for each state."""
        with status("Simulating") as say:
            result = show_behaviour(self.as_model(), init_set, T, self._images, self._next_seed(), say)
        _print(result.lines())
        return result

    behavior = behaviour

    def generateLog(self, init_set: Any, T: int, prob: float, dtlog: float) -> GeneratedLog:
        """Log `prob` percent of the steps of one run, each state ± `dtlog`. Each call makes a new run."""
        model, path = self.as_model(), Path(self.log_path)
        with status("Simulating") as say:
            result = make_log(model, init_set, T, prob, dtlog, path, self._images, self._next_seed(), say)
        _print(result.lines())
        return result

    def checkSafety(self) -> Verdict:
        """The verdict event for the whole log; its `verdict` is "SAFE", "UNSAFE" or "UNKNOWN"."""
        model, path = self.as_model(), Path(self.log_path)
        settings = Settings(confidence=self.confidence)
        with status("Sampling") as say:
            findings = check_log(model, read_whole_log(path, model), self.seed, settings, self.plots, say)
        _print(findings.lines())
        if self._images:
            _print(saved_lines(save_findings(findings, self._images, path.stem)))
        return findings.verdict

    def getTraj(self, initState: Sequence[float], T: int) -> list[State]:
        return self.getRandomTrajs([(value, value) for value in initState], T, 1)[0]

    def getRandomTrajs(self, initSet: Any, T: int, K: int) -> list[list[State]]:
        """K trajectories of T states each."""
        from posto_stream.replay.generator import random_runs

        model = self.as_model()
        return _as_lists(random_runs(model, initial_box(model, initSet), T, K, self._next_seed()).states[:T])

    @property
    def _images(self) -> Path | None:
        return Path(self.log_path).parent / "img" if self.plots else None

    def _next_seed(self) -> int:
        self._draws += 1
        return derive(self.seed, self._draws)

    @cached_property
    def _from_file(self) -> Model:
        if self._network:
            return model_from_network(self._network, self.state_names, name=self._name)
        if self._loaded is None:
            raise InputError("the System has no dynamics: give it a model_path, or set its getNextState")
        return self._loaded

    @cached_property
    def _simulator(self) -> "Simulator":
        from posto_stream.model.simulator import Simulator

        if self._from_file.parameters or self._from_file.transitions:
            raise InputError("a model with parameters or transitions has no step from its state alone")
        return Simulator(self._from_file)

    def _own_trajectories(self, init_states: Any, T: int) -> list[list[State]]:
        from posto_stream.model.simulator import Leg

        # The key comes from `random`, which is seeded whenever a replacement calls this.
        key = random.getrandbits(63) if self._from_file.noise or self._from_file.dynamics else 0
        rows = np.array(init_states, dtype=float).T
        return _as_lists(self._simulator.trace(rows, Leg(0, max(T - 1, 0)), key=key).values[:T])

    def _own_next_state(self, state: Sequence[float]) -> State:
        return self._own_trajectories([state], 2)[0][1]


def _states_in(constraints: GivenConstraints) -> States:
    """A constraints file may name the states. If it is faulty, loading it says so."""
    with suppress(OSError, TypeError, ValueError, KeyError):
        return json.loads(Path(constraints).read_bytes())["state_vars"]  # type: ignore[arg-type]
    return None


def _as_lists(states: np.ndarray) -> list[list[State]]:
    return [list(map(tuple, trajectory)) for trajectory in states.transpose(2, 0, 1).tolist()]


def _print(lines: list[str]) -> None:
    print("\n".join(map(printable, lines)))
