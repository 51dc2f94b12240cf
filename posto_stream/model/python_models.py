"""Models whose step is a function in a Python file. Loading one runs that file."""

import runpy
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from posto_stream.errors import InputError, located, suggestion
from posto_stream.model.loading import GivenConstraints, States, model_from_dynamics, with_constraints
from posto_stream.model.model import Model
from posto_stream.model.python_dynamics import dynamics_of, users_code


def load_python_model(reference: str, states: States = None, constraints: GivenConstraints = None) -> Model:
    """`file.py:name` names a step function or a System.

    The file's own `states` and `constraints` stand in for those that are not given.
    """
    file, name = reference.rsplit(":", 1) if ".py:" in reference else (reference, "getNextState")
    path = Path(file)
    if not path.is_file():
        raise InputError(f"{file}: No such file")
    fingerprint = sha256(path.read_bytes() + name.encode()).hexdigest()
    # As for a script, the modules beside it can be imported.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    with users_code(file), redirect_stdout(sys.stderr):
        found = runpy.run_path(file, run_name="posto_stream_model")
    with located(file):
        if name not in found:
            functions = (key for key, value in found.items() if callable(value) and key[0] != "_")
            raise InputError(f"it defines no {name!r}{suggestion(name, functions)}")
        if hasattr(found[name], "as_model"):
            model = found[name].as_model()
            model = replace(model, name=path.stem, fingerprint=model.fingerprint + fingerprint)
            return with_constraints(model, constraints)
        if not (states := states or _setting(found, "states", "state_vars")):
            raise InputError('name the states, with --states or a line such as states = ["x", "y"]')
        if constraints is None:
            constraints = _setting(found, "constraints", "safety_constraints")
        return model_from_dynamics(dynamics_of(found[name]), states, constraints, path.stem, fingerprint)


def _setting(found: dict[str, Any], *names: str) -> Any:
    return next((found[key] for name in names for key in (name, name.upper()) if key in found), None)
