"""Compiled code on disk, found by the content of every source file that went into it.

Numba's own cache looks only at the file that defines a function, so it goes on serving old code after
a function that it calls has changed. Its index is also shared between signatures without a lock.
Here each entry is one file, written atomically, in a folder named for the sources.
"""

import hashlib
import os
import pickle
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

PACKAGE = Path(__file__).resolve().parents[1]
UNUSED_SECONDS = 30 * 86400
_IMPORT = re.compile(rb"^(?:from|import) posto_stream([\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)


@cache
def cache_folder() -> Path | None:
    """Where compiled code is kept, or None if that place cannot be written."""
    folder = Path(os.environ.get("POSTO_STREAM_CACHE") or platformdirs.user_cache_path("posto-stream"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK | os.X_OK) else None


@cache
def _source(path: Path) -> bytes:
    return path.read_bytes()


@cache
def _imports(path: Path) -> frozenset[Path]:
    """The modules of this package that a file imports at its top level."""
    candidates = set()
    for dotted, names in _IMPORT.findall(_source(path)):
        module = PACKAGE.joinpath(*dotted.decode().split("."))
        if module.is_dir():
            candidates |= {module / f"{name.decode()}.py" for name in re.findall(rb"\w+", names)}
        else:
            candidates.add(module.with_suffix(".py"))
    return frozenset(candidate for candidate in candidates if candidate.is_file())


@cache
def _entry_folder(path: Path) -> Path | None:
    """Keyed on a file, on what it imports, and on what those with compiled code import in turn."""
    root = cache_folder()
    if root is None or not path.is_file():
        return None
    sources, pending = {path}, [path]
    while pending:
        for imported in _imports(pending.pop()) - sources:
            sources.add(imported)
            if PACKAGE / "model" / "jit.py" in _imports(imported):
                pending.append(imported)
    digest = hashlib.sha256(
        repr((sys.version, numba.__version__, os.environ.get("NUMBA_BOUNDSCHECK"))).encode()
    )
    for text in sorted(map(_source, sources)):
        digest.update(text)
    folder = root / "compiled" / f"{path.stem}-{digest.hexdigest()[:20]}"
    with suppress(OSError):
        os.utime(folder)  # marks it as in use
    return folder


@cache
def _prune(root: Path) -> None:
    for folder in root.iterdir():
        if folder.stat().st_mtime < time.time() - UNUSED_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


class CodeCache(NullCache):
    """One function's compiled versions. Any trouble with the disk only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._folder = _entry_folder(Path(function.__code__.co_filename))

    def _entry(self, folder: Path, signature: object, context: Any) -> Path:
        function = self._function
        name = (function.__module__, function.__qualname__, function.__code__.co_firstlineno)
        digest = hashlib.sha256(repr((name, signature, context.codegen().magic_tuple())).encode())
        if function.__closure__:
            digest.update(dumps([cell.cell_contents for cell in function.__closure__]))
        return folder / f"{function.__name__}-{digest.hexdigest()[:20]}"

    def load_overload(self, sig: object, target_context: Any) -> CompileResult | None:
        if self._folder is None:
            return None
        try:
            stored = self._entry(self._folder, sig, target_context).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:32], stored[32:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        # A refresh imports all of numba's compiler, and SciPy with it, which doubles the start-up time.
        # Finished code needs only the runtime, unless it hashes text.
        rtsys.initialize(target_context)
        if b"_numba_hashsecret" in payload:
            target_context.refresh()
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: object, cres: Any) -> None:
        if self._folder is None or cres.lifted or cres.library.has_dynamic_globals:
            return
        payload = dumps(cres._reduce())
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(hashlib.sha256(payload).digest() + payload)
            os.replace(file.name, self._entry(self._folder, sig, cres.target_context))
            _prune(self._folder.parent)
