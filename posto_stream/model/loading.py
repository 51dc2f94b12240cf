"""Reading a model of any kind."""

import json
import os
import re
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from posto_stream.errors import InputError, located, suggestion
from posto_stream.model.building import build
from posto_stream.model.constraints import constraints_of
from posto_stream.model.model import Dynamics, Model
from posto_stream.model.schema import ConstraintEntry, ModelFile
from posto_stream.schemas import convert

if TYPE_CHECKING:
    from posto_stream.model.networks import Network

MAX_FILE_BYTES = 1_000_000
NETWORK_SUFFIXES = (".h5", ".hdf5", ".keras")

States = str | Sequence[str] | None
GivenConstraints = str | PathLike[str] | Sequence[Any] | Mapping[str, Any] | None


def load_model(
    path: str | PathLike[str],
    *,
    states: States = None,
    constraints: GivenConstraints = None,
    constants: Mapping[str, float] | None = None,
) -> Model:
    """Read a JSON model, a Keras network that maps a state to the next, or `file.py:name`.

    `constraints` (a file, inline text or a list) replace the model's own; `constants` override its values.
    """
    file = Path(path)
    python, network = file.suffix.partition(":")[0] == ".py", file.suffix.lower() in NETWORK_SUFFIXES
    if constants and (python or network):
        raise InputError(f"{path}: only a JSON model has constants")
    if python:
        from posto_stream.model.python_models import load_python_model

        return load_python_model(str(path), states=states, constraints=constraints)
    if network:
        from posto_stream.model.networks import load_network

        return model_from_network(load_network(file), states, constraints, name=file.stem)
    data = _read_json(file)
    with located(path):
        model = model_from_dict(data, folder=file.parent, name=file.stem, constants=constants)
        if states and _names(states) != list(model.states):
            raise InputError(f"its states are {','.join(model.states)}, not {','.join(_names(states))}")
    return with_constraints(model, constraints)


def model_from_dict(
    data: Any, *, folder: Path = Path(), name: str = "model", constants: Mapping[str, float] | None = None
) -> Model:
    """A model from what a JSON file would hold. Networks are looked for in `folder`."""
    file = convert(data, ModelFile)
    for constant, value in (constants or {}).items():
        if constant not in file.constants:
            raise InputError(f"there is no constant {constant!r}{suggestion(constant, file.constants)}")
        file.constants[constant] = float(value)
    networks = {}
    for label, relative in file.networks.items():
        from posto_stream.model.networks import load_network

        with located(f"networks.{label}"):
            if not os.path.isfile(folder / relative):
                raise InputError(f"there is no file {str(folder / relative)!r}")
            networks[label] = load_network(folder / relative)
    return _fingerprinted(build(file, name, networks))


def model_from_network(
    network: "Network", states: States, constraints: GivenConstraints = None, name: str = "network"
) -> Model:
    names = _names(states or ())
    if not network.inputs == network.outputs == len(names):
        raise InputError(
            f"{name}: the network maps {network.inputs} values to {network.outputs}, and --states names "
            f"{len(names)}; as whole dynamics it must map all the states to their next values"
        )
    step = f"next_state({', '.join(names)})"
    file = ModelFile(names, equations={state: f"{step}[{index}]" for index, state in enumerate(names)})
    return with_constraints(_fingerprinted(build(file, name, {"next_state": network})), constraints)


def model_from_dynamics(
    dynamics: Dynamics,
    states: States,
    constraints: GivenConstraints = None,
    name: str = "python",
    fingerprint: str = "",
) -> Model:
    model = build(ModelFile(_names(states or ())), name, {}, dynamics)
    return with_constraints(_fingerprinted(replace(model, fingerprint=fingerprint)), constraints)


def with_constraints(model: Model, given: GivenConstraints) -> Model:
    if given is None:
        return model
    inline = isinstance(given, str) and any(sign in given for sign in "[({<>=") and not os.path.isfile(given)
    from_file = isinstance(given, (str, PathLike)) and not inline
    data = _read_json(Path(given)) if from_file else given  # type: ignore[arg-type]
    with located(given if from_file else "constraints"):
        file = convert(_as_file(_read_inline(str(given)) if inline else data), ModelFile)
        if not file.safety_constraints:
            raise InputError("there are no safety_constraints in it")
        if unwatched := file.properties.keys() - model.properties.keys():
            raise InputError(f"properties.{min(unwatched)}: properties are read only from the model's file")
        constraints = constraints_of(file.safety_constraints, model, file.state_vars)
    return _fingerprinted(replace(model, constraints=constraints))


def _read_inline(text: str) -> Any:
    """JSON, Python's spelling of the same lists, or the unsafe condition itself."""
    import ast

    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text.lstrip()[0] in "[{":
            raise InputError('expected a list such as [["x", "le", -0.1]], with its names quoted') from None
        return [text]


def _as_file(data: Any) -> Any:
    if isinstance(data, Mapping):
        one_entry = data.keys() & {*ConstraintEntry.__struct_fields__} - {*ModelFile.__struct_fields__}
        return {"safety_constraints": [data]} if one_entry else data
    bare_triple = isinstance(data, (list, tuple)) and len(data) == 3 and isinstance(data[2], (int, float))
    return {"safety_constraints": [data] if bare_triple else data}


def _names(states: str | Sequence[str]) -> list[str]:
    return [name.strip(" []'\"") for name in states.split(",")] if isinstance(states, str) else list(states)


def _read_json(path: Path) -> Any:
    with located(path):
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise InputError(f"a model file may have at most {MAX_FILE_BYTES:,} bytes")
            return json.loads(content, object_pairs_hook=_without_repeats)
        except OSError as error:
            raise InputError(error.strerror) from None
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno}, column {error.colno}: {_not_json(error)}") from None
        except UnicodeDecodeError:
            raise InputError(
                "not UTF-8 text; a model is a .json, .h5 or .keras file, or file.py:name"
            ) from None
        except RecursionError:
            raise InputError("nested too deeply") from None
        except ValueError as error:
            raise InputError(str(error)) from None


def _not_json(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not rest.strip():
        return "the file ends before its JSON does" if before else "the file is empty"
    if rest.startswith(("//", "/*", "#")):
        return 'JSON has no comments; use the key "description"'
    # Python points at the bracket, and from 3.13 on at the comma.
    if re.match(r",\s*[]}]", before[-1:] + rest) or re.match(r",\s*[]}]", rest):
        return "JSON allows no comma before a closing bracket"
    return f"not JSON: {error.msg.removesuffix(' at')}, at {rest.splitlines()[0][:30] or rest[0]!r}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # JSON lets the last of two equal keys win, which could drop a constraint unseen.
    if len(found := dict(pairs)) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        values = [reprlib.repr(value) for key, value in pairs if key == repeated]
        raise InputError(f"the key {repeated!r} stands twice, with {values[0]} and with {values[1]}")
    return found


def _fingerprinted(model: Model) -> Model:
    def shape(*roots: Any) -> list[Any]:
        return [
            (n.op, len(n.args), n.value, n.name, n.window and tuple(n.window))
            for r in roots
            for n in r.walk()
        ]

    meaning = [
        model.fingerprint if model.dynamics else "",
        model.states,
        [sorted(group.items()) for group in (model.constants, model.initial)],
        [list(group.items()) for group in (model.noise, model.parameters, model.inputs)],
        sorted(model.integers),
        model.step_seconds,
        [(name, network.digest) for name, network in model.networks.items()],
        [
            *model.definitions,
            *model.properties,
            *(name for jump in model.transitions for name in jump.update),
        ],
        shape(*model.expressions),
    ]
    return replace(model, fingerprint=blake2b(json.dumps(meaning).encode(), digest_size=16).hexdigest())
