"""Bounds on one output of a network over a box."""

import math
from collections.abc import Callable

import numpy as np

from posto_stream.model.intervals import ANYTHING
from posto_stream.model.layers import SELU_ALPHA, SELU_SCALE, Layer
from posto_stream.model.networks import Network
from posto_stream.records import Interval

_GRID = np.linspace(-1, 1, 9)[:, None]
_erf = np.vectorize(math.erf)


def _elu(x: np.ndarray, alpha: float) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


_ACTIVATIONS: dict[str, tuple[Callable[[np.ndarray, float], np.ndarray], float]] = {
    "relu": (lambda x, _: np.maximum(x, 0), 0),
    "leaky_relu": (lambda x, alpha: np.where(x > 0, x, alpha * x), 0),
    "capped_relu": (lambda x, alpha: np.clip(x, 0, alpha), 0),
    "hard_sigmoid": (lambda x, alpha: np.clip(alpha * x + 0.5, 0, 1), 0),
    "elu": (_elu, 1),
    "selu": (lambda x, _: SELU_SCALE * _elu(x, SELU_ALPHA), 2),
    "sigmoid": (lambda x, _: (1 + np.tanh(x / 2)) / 2, 0.1),
    "tanh": (lambda x, _: np.tanh(x), 0.8),
    "softplus": (lambda x, _: np.logaddexp(x, 0), 0.25),
    "softsign": (lambda x, _: x / (1 + abs(x)), 2),
    "silu": (lambda x, _: x * (1 + np.tanh(x / 2)) / 2, 0.5),
    "gelu": (lambda x, _: x * (1 + _erf(x / math.sqrt(2))) / 2, 0.8),
    "exponential": (lambda x, _: np.exp(x), 1),
}
"""Each with a bound on its second derivative between kinks, which `_curvature` scales."""


class NetworkBounds:
    """Carries each unit as `centre + shares @ spread` for shares in [-1, 1].

    Plain intervals would forget that units move together, and grow many times wider with each layer.
    """

    def __init__(self, network: Network, output: int) -> None:
        self._network, self._output = network, output
        self.converges = network.layers is not None
        self.cost = 40 * len(network.layers) if network.layers else 2_000

    def __call__(self, *box: Interval) -> Interval:
        low, high = np.array(box).T
        if self._network.layers is None:
            if (low != high).any():
                return ANYTHING
            return (float(self._network.predict(low[None])[0, self._output]),) * 2
        with np.errstate(all="ignore"):
            centre, spread = (low + high) / 2, np.diag((high - low) / 2)
            for layer in self._network.layers:
                centre, spread = _activated(
                    layer, centre @ layer.weights + layer.bias, spread @ layer.weights
                )
                spread = spread[spread.any(axis=1)]
            middle, radius = float(centre[self._output]), float(abs(spread[:, self._output]).sum())
        return (middle - radius, middle + radius) if math.isfinite(middle + radius) else ANYTHING


def _activated(layer: Layer, centre: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace the activation by its chord, and add what that leaves out as a new share for each unit."""
    if layer.activation == "linear":
        return centre, spread
    radius = abs(spread).sum(axis=0)
    low, high = centre - radius, centre + radius
    if layer.activation == "softmax":
        least, most = _softmax(low, high), _softmax(high, low)
        return (least + most) / 2, np.diag((most - least) / 2)
    function, alpha = _ACTIVATIONS[layer.activation][0], layer.alpha
    kinks = np.array([-0.5 / alpha, 0.5 / alpha] if layer.activation == "hard_sigmoid" else [0, alpha])
    points = np.vstack([np.clip(kinks[:, None], low, high), centre + radius * _GRID])
    values = function(points, alpha)
    slope = (values[-1] - values[2]) / np.where(radius > 0, 2 * radius, 1)
    rest = values - slope * (points - centre)
    least, most = rest.min(axis=0), rest.max(axis=0)
    between_points = _curvature(layer, high) * (radius * (_GRID[1] - _GRID[0])) ** 2 / 8
    return (least + most) / 2, np.vstack([spread * slope, np.diag((most - least) / 2 + between_points)])


def _curvature(layer: Layer, high: np.ndarray) -> np.ndarray | float:
    if layer.activation == "exponential":
        return np.exp(high)
    return _ACTIVATIONS[layer.activation][1] * (abs(layer.alpha) if layer.activation == "elu" else 1)


def _softmax(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each unit's share when it is at `own` and all the rest are at `others`."""
    ratios = np.exp(others[None] - own[:, None])
    np.fill_diagonal(ratios, 1)
    return 1 / ratios.sum(axis=1)
