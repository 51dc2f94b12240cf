"""A live safety monitor that finds what may have happened between sensor records."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `--help` and input errors never wait for numba.
_HOMES = {
    "InputError": "errors",
    "Monitor": "monitor.monitor",
    "Record": "records",
    "Settings": "monitor.settings",
    "System": "analysis.system",
    "check": "monitor.check",
    "load_model": "model.loading",
    "read_log": "replay.logs",
    "robustness": "logic.offline",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
