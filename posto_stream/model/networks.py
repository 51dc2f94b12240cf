"""Neural networks from Keras files. Dense stacks are compiled; anything else goes to TensorFlow."""

import hashlib
import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from posto_stream.errors import InputError, import_extra, located
from posto_stream.model.keras_files import MAX_BYTES, read_saved_model
from posto_stream.model.layers import Layer, Unsupported, dense_stack

_BATCH = 256  # TensorFlow always gets this many rows, so that a row's rounding does not depend on the count


@dataclass(frozen=True, eq=False)
class Network:
    """A function from `inputs` numbers to `outputs` numbers. Inputs of several axes are taken flat."""

    inputs: int
    outputs: int
    layers: tuple[Layer, ...] | None  # None if TensorFlow must run it
    digest: str
    file: tuple[bytes, str] = field(default=(b"", ""), repr=False)  # content and suffix, for TensorFlow

    def predict(self, x: np.ndarray) -> np.ndarray:
        """(n, inputs) to (n, outputs). A row's result does not depend on the other rows."""
        x = np.ascontiguousarray(x, dtype=np.float64)
        if x.ndim < 2 or math.prod(x.shape[1:]) != self.inputs:
            raise InputError(f"the network takes an array of shape (n, {self.inputs}), not {x.shape}")
        x = x.reshape(len(x), self.inputs)
        result = np.empty((len(x), self.outputs))
        if self.layers is None:
            run = _in_tensorflow(*self.file).run
            for start in range(0, len(x), _BATCH):
                part = x[start : start + _BATCH]
                result[start : start + _BATCH] = run(np.resize(part, (_BATCH, self.inputs)))[: len(part)]
        else:
            from posto_stream.model.dense import predict_dense

            predict_dense(self._packed, x, result)
        return result

    @cached_property
    def _packed(self) -> np.ndarray:
        from posto_stream.model.dense import pack

        return pack(self.layers or ())


def load_network(path: str | Path) -> Network:
    with located(path):
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"the file is over {MAX_BYTES >> 20} MiB")
        digest = hashlib.sha256(content).hexdigest()
        saved = read_saved_model(content)
        try:
            layers = dense_stack(saved)
        except Unsupported as reason:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
            import_extra("tensorflow", "tensorflow", f"a network with {reason}")
            loaded = _in_tensorflow(content, saved.suffix)
            return Network(loaded.inputs, loaded.outputs, None, digest, (content, saved.suffix))
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"a layer's settings or weights are damaged ({error!r})") from None
        if not all(np.isfinite(layer.weights).all() and np.isfinite(layer.bias).all() for layer in layers):
            raise InputError("some of the network's weights are NaN or infinite")
        return Network(len(layers[0].weights), len(layers[-1].bias), layers, digest)


class _Loaded(NamedTuple):
    inputs: int
    outputs: int
    run: Callable[[np.ndarray], np.ndarray]


@lru_cache(maxsize=32)
def _in_tensorflow(content: bytes, suffix: str) -> _Loaded:
    tensorflow, keras = (import_extra(name, "tensorflow", "this network") for name in ("tensorflow", "keras"))
    if tuple(map(int, keras.__version__.split(".")[:3])) < (3, 13, 2):
        raise InputError(f"Keras {keras.__version__} can run code from a model file; install 3.13.2 or later")
    try:
        # From the bytes that were checked, not from a path whose file may have changed since.
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "network" + suffix)
            copy.write_bytes(content)
            model = keras.saving.load_model(copy, compile=False, safe_mode=True)
        if len(model.inputs) != 1 or len(model.outputs) != 1:
            raise ValueError("it must have one input and one output")
        shape = [size or 1 for size in model.inputs[0].shape[1:]]
        call = tensorflow.function(lambda x: model(x, training=False), autograph=False)

        def run(x: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore"):
                batch = x.astype(model.inputs[0].dtype).reshape(_BATCH, *shape)
            return call(batch).numpy().reshape(_BATCH, -1)

        probe = np.linspace(-1, 1, _BATCH * math.prod(shape))
        result = run(probe)
        if not np.array_equal(result, run(probe), equal_nan=True):
            raise ValueError("it is random or keeps a state between calls")
    except Exception as error:
        raise InputError(f"TensorFlow cannot use this network: {str(error)[:300]}") from None
    return _Loaded(math.prod(shape), result.shape[1], run)
