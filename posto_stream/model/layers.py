"""Keras layers as a plain stack: scalings are folded into the dense layers beside them."""

import math
from typing import Any, NamedTuple

import numpy as np

from posto_stream.errors import InputError
from posto_stream.model.keras_files import SavedLayer, SavedModel

ACTIVATIONS = (
    "linear", "relu", "leaky_relu", "capped_relu", "elu", "selu", "sigmoid", "hard_sigmoid", "tanh",
    "softplus", "softsign", "silu", "gelu", "exponential", "softmax",
)  # fmt: skip
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805

_ALIASES = {"swish": "silu", "relu6": "capped_relu", "softmax_v2": "softmax"}
_ALPHAS = {"leaky_relu": 0.2, "capped_relu": 6.0, "elu": 1.0, "hard_sigmoid": 1 / 6}
_TRAINING_ONLY = {"Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "ActivityRegularization"}


class Layer(NamedTuple):
    """activation(x @ weights + bias).

    `alpha` is the slope of leaky_relu and hard_sigmoid, the cap of capped_relu and the depth of elu.
    """

    weights: np.ndarray  # (in, out)
    bias: np.ndarray
    activation: str = "linear"
    alpha: float = 0.0


class Unsupported(Exception):
    """What the network has that only TensorFlow can run."""


def dense_stack(saved: SavedModel) -> tuple[Layer, ...]:
    if saved.chain is None:
        raise Unsupported("branches or a class of its own")
    if saved.shape is None:
        raise Unsupported("no stated input shape")
    shape = tuple(size or 1 for size in saved.shape)
    stack = _Stack(math.prod(shape))
    for layer in saved.chain:
        if layer.kind in _TRAINING_ONLY or layer.kind in ("InputLayer", "Identity"):
            continue
        if layer.kind == "Flatten" and layer.config.get("data_format") != "channels_first":
            shape = (stack.size,)
        elif shape[-1] != stack.size or not _is_plain(layer.config, len(shape)):
            raise Unsupported(f"a {layer.kind} layer over several axes or in reduced precision")
        else:
            _add(stack, layer, saved.keras_2)
            shape = (*shape[:-1], stack.size)
    return stack.finished()


def _is_plain(config: dict[str, Any], rank: int) -> bool:
    policy = config.get("dtype") or "float32"
    precision = policy if isinstance(policy, str) else policy["config"].get("name")
    return (
        config.get("axis", -1) in (-1, rank, [-1], [rank], None)
        and precision in ("float32", "float64")
        and not config.get("lora_rank")
    )


class _Stack:
    def __init__(self, size: int) -> None:
        self.size = size
        self.layers: list[Layer] = []
        self.scaling: tuple[np.ndarray, np.ndarray] | None = None  # waits for the next dense layer

    def dense(self, weights: np.ndarray, bias: np.ndarray) -> None:
        if weights.ndim != 2 or len(weights) != self.size or bias.shape != weights.shape[1:]:
            raise InputError(f"weights of shape {weights.shape} do not fit {self.size} values")
        if self.scaling:
            factor, offset = self.scaling
            weights, bias, self.scaling = factor[:, None] * weights, bias + offset @ weights, None
        self.layers.append(Layer(weights, bias))
        self.size = len(bias)

    def scale(self, factor: Any, offset: Any) -> None:
        factor, offset = (np.broadcast_to(np.ravel(each), self.size) for each in (factor, offset))
        if self._ends_linear():
            last = self.layers[-1]
            self.layers[-1] = Layer(last.weights * factor, last.bias * factor + offset)
        else:
            earlier, shift = self.scaling or (1.0, 0.0)
            self.scaling = earlier * factor, shift * factor + offset

    def activate(self, name: str, alpha: float = 0.0) -> None:
        if name != "linear":
            if not self._ends_linear():
                self._pass_through()
            self.layers[-1] = self.layers[-1]._replace(activation=name, alpha=float(alpha))

    def finished(self) -> tuple[Layer, ...]:
        if self.scaling or not self.layers:
            self._pass_through()
        return tuple(self.layers)

    def _ends_linear(self) -> bool:
        return bool(self.layers) and self.layers[-1].activation == "linear"

    def _pass_through(self) -> None:
        if self.size > 4096:
            raise Unsupported("a very wide layer without weights")
        self.dense(np.eye(self.size), np.zeros(self.size))


def _add(stack: _Stack, layer: SavedLayer, keras_2: bool) -> None:
    config, weights = layer.config, list(layer.weights)
    match layer.kind:
        case "Dense":
            stack.dense(weights[0], weights[1] if config.get("use_bias", True) else np.zeros(config["units"]))
            stack.activate(*_activation(config["activation"], keras_2))
        case "Activation":
            stack.activate(*_activation(config["activation"], keras_2))
        case "ReLU" if not config["threshold"] and config["max_value"] is None:
            stack.activate("leaky_relu" if config["negative_slope"] else "relu", config["negative_slope"])
        case "ReLU" if not config["threshold"] and not config["negative_slope"]:
            stack.activate("capped_relu", config["max_value"])
        case "LeakyReLU":
            stack.activate("leaky_relu", config["negative_slope" if "negative_slope" in config else "alpha"])
        case "ELU":
            stack.activate("elu", config["alpha"])
        case "Softmax":
            stack.activate("softmax")
        case "Rescaling":
            stack.scale(_numbers(config["scale"]), _numbers(config["offset"]))
        case "BatchNormalization" if not config.get("renorm"):
            gain = weights.pop(0) if config["scale"] else 1.0
            shift = weights.pop(0) if config["center"] else 0.0
            mean, variance = weights
            factor = gain / np.sqrt(variance + config["epsilon"])
            stack.scale(factor, shift - mean * factor)
        case "Normalization":
            mean, variance = weights[:2] or (_numbers(config["mean"]), _numbers(config["variance"]))
            spread = np.maximum(np.sqrt(variance), 1e-7)
            stack.scale(*((spread, mean) if config.get("invert") else (1 / spread, -mean / spread)))
        case _:
            raise Unsupported(f"a {layer.kind} layer")


def _activation(name: Any, keras_2: bool) -> tuple[str, float]:
    if not isinstance(name, str) or (name := _ALIASES.get(name, name)) not in ACTIVATIONS:
        raise Unsupported(f"the activation {name if isinstance(name, str) else name.get('class_name')}")
    # Keras 3 changed the slope of hard_sigmoid; a network means the one that it was trained with.
    return name, 0.2 if keras_2 and name == "hard_sigmoid" else _ALPHAS.get(name, 0.0)


def _numbers(value: Any) -> np.ndarray:
    while isinstance(value, dict):  # a serialised array or tuple
        value = value[next(key for key in ("config", "value", "items") if key in value)]
    return np.array(value, dtype=np.float64)
