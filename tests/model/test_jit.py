import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from posto_stream.model.code_cache import PACKAGE
from posto_stream.model.jit import call_address, compiled, compiled_callback, fma

HEADER = "from posto_stream.model.jit import compiled\n"


def test_a_callback_is_called_with_arrays_integers_and_floats():
    @compiled_callback("void(CPointer(float64), int64, float64)")
    def add(values, count, amount):
        for index in range(count):
            values[index] += amount

    @compiled
    def call(address, values):
        call_address(address, values[1:], np.int32(2), 0.5)

    values = np.zeros(4)
    call(add.address, values)
    assert list(values) == [0, 0.5, 0.5, 0]


def test_fma_rounds_once_and_division_by_zero_does_not_raise():
    @compiled("float64(float64, float64)")
    def lost_over(x, divisor):
        return fma(x, x, -(x * x)) / divisor

    assert lost_over(1 + 2**-30, 1) == 2**-60
    assert lost_over(1 + 2**-30, 0) == np.inf


@pytest.fixture
def package(tmp_path):
    """A copy of the compiling machinery, in which `outer` calls `middle`, which calls `inner`."""
    folder = tmp_path / "posto_stream" / "model"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    for name in ("jit.py", "code_cache.py"):
        shutil.copy(PACKAGE / "model" / name, folder)
    for name, imports, body in (
        ("outer", "from posto_stream.model.middle import f as g", "g()"),
        ("middle", "from posto_stream.model import (\n    inner,\n)", "inner.f()"),
        ("inner", "", "1"),
    ):
        (folder / f"{name}.py").write_text(f"{HEADER}{imports}\n@compiled\ndef f(): return {body}\n")
    return folder


def result_and_hits(package, cache):
    script = "from posto_stream.model.outer import f; print(f(), len(f.stats.cache_hits))"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=package.parents[1],
        env=os.environ | {"POSTO_STREAM_CACHE": str(cache)},
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    return tuple(map(int, done.stdout.split()))


def test_the_cache_serves_neither_stale_nor_damaged_code(package, tmp_path):
    cache = tmp_path / "cache"
    assert result_and_hits(package, cache) == (1, 0)
    assert result_and_hits(package, cache) == (1, 1)
    for entry in cache.glob("compiled/*/*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert result_and_hits(package, cache) == (1, 0)
    unused = cache / "compiled" / "unused"
    unused.mkdir()
    os.utime(unused, (0, 0))
    (package / "inner.py").write_text(f"{HEADER}@compiled\ndef f(): return 2\n")
    assert result_and_hits(package, cache) == (2, 0)
    assert not unused.exists()


def test_a_cache_that_cannot_be_made_is_quietly_off(package):
    assert result_and_hits(package, package / "inner.py" / "cache") == (1, 0)
