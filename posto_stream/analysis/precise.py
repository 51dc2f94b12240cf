"""A model's expressions in mpmath arithmetic. It shares nothing with the kernel but the parsed tree."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from mpmath import MPContext

from posto_stream.model.expression import Node
from posto_stream.model.layers import SELU_ALPHA, SELU_SCALE, Layer
from posto_stream.model.margins import signed_definition
from posto_stream.model.model import Model

Number = Any  # mpmath makes a class for each context

DOUBLE_ROUNDING = 1e-11
"""What a step in doubles may be off by, as a share of the largest term that went into it."""
SINGLE_ROUNDING = 1e-5


class Arithmetic:
    """Operations at `bits` of precision. As with doubles, they yield infinity or NaN and never fail."""

    def __init__(self, model: Model, bits: int) -> None:
        mp = self.mp = MPContext()
        mp.prec = bits
        self.model = model
        self._stacks = {
            name: [(layer, mp.matrix(layer.weights.T).tolist()) for layer in network.layers]
            for name, network in model.networks.items()
            if network.layers
        }
        same = "sin cos tan asin acos atan sinh cosh tanh exp log log10 sqrt sign floor ceil atan2 hypot"
        self._operations: dict[str, Callable[..., Any]] = {
            **{name: getattr(mp, name) for name in same.split()},
            "+": operator.add, "-": operator.sub, "*": operator.mul, "/": self._divide, "neg": operator.neg,
            "//": lambda a, b: mp.nint((a - a % b) / b), "%": operator.mod, "^": self._power,
            "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
            "==": operator.eq, "!=": operator.ne, "not": operator.not_,
            "abs": abs, "min": min, "max": max, "clip": lambda x, low, high: min(max(x, low), high),
            "round": mp.nint, "log2": lambda x: mp.log(x, 2),
        }  # fmt: skip

    def apply(self, op: str, *args: Number) -> Number:
        mp = self.mp
        if any(map(mp.isnan, args)):
            return mp.nan
        try:
            result = mp.mpf(self._operations[op](*args))
        except (TypeError, ValueError, ArithmeticError):  # TypeError: the result is complex
            return mp.nan
        # Beyond the doubles' range, mpmath's exponents could grow without end.
        rough = float(result)
        return mp.mpf(rough) if rough in (0, np.inf, -np.inf) else result

    def _divide(self, a: Number, b: Number) -> Number:
        return a / b if b else a * self.mp.inf

    def _power(self, a: Number, b: Number) -> Number:
        return self.mp.inf if not a and b < 0 else a**b

    def network(self, name: str, x: list[Number]) -> tuple[list[Number], float]:
        """The outputs, and what rounding may have done to them."""
        mp = self.mp
        if name not in self._stacks:
            outputs = self.model.networks[name].predict(np.array([x], dtype=float))[0]
            return [mp.mpf(y) for y in outputs.tolist()], SINGLE_ROUNDING * max(1.0, *abs(outputs))
        largest = 1.0
        for layer, units in self._stacks[name]:
            sums = [mp.fdot(unit, x) + bias for unit, bias in zip(units, layer.bias.tolist(), strict=True)]
            x = self._activated(layer, sums)
            largest = max(largest, *(abs(float(y)) for y in x))
        return x, DOUBLE_ROUNDING * largest

    def _activated(self, layer: Layer, sums: list[Number]) -> list[Number]:
        mp, alpha = self.mp, layer.alpha
        if layer.activation == "softmax":
            powers = [mp.exp(x) for x in sums]
            return [power / mp.fsum(powers) for power in powers]
        activate: Callable[[Number], Number] = {
            "linear": lambda x: x,
            "relu": lambda x: max(x, mp.zero),
            "leaky_relu": lambda x: x if x > 0 else alpha * x,
            "capped_relu": lambda x: self.apply("clip", x, 0, alpha),
            "elu": lambda x: x if x > 0 else alpha * mp.expm1(x),
            "selu": lambda x: SELU_SCALE * (x if x > 0 else SELU_ALPHA * mp.expm1(x)),
            "sigmoid": mp.sigmoid,
            "hard_sigmoid": lambda x: self.apply("clip", alpha * x + 0.5, 0, 1),
            "tanh": mp.tanh,
            "softplus": lambda x: mp.log1p(mp.exp(x)),
            "softsign": lambda x: x / (1 + abs(x)),
            "silu": lambda x: x * mp.sigmoid(x),
            "gelu": lambda x: x * mp.ncdf(self.apply("clip", x, -50, 50)),
            "exponential": lambda x: self.apply("exp", x),
        }[layer.activation]
        return [activate(x) for x in sums]


class Moment:
    """Expressions at one step, given the values of the states, noise, parameters, inputs and `t`."""

    def __init__(self, arithmetic: Arithmetic, values: Mapping[str, float]) -> None:
        self._arithmetic, self._mp = arithmetic, arithmetic.mp
        self._slack = 0.0
        self._calls: dict[tuple[Any, ...], tuple[list[Number], float]] = {}
        model = arithmetic.model
        self._known = {name: (self._mp.mpf(x), 0.0) for name, x in {**values, **model.constants}.items()}
        for name, definition in model.definitions.items():
            if name not in model.noisy or model.noise.keys() <= values.keys():
                self._known[name] = self.measure(definition)

    def measure(self, node: Node) -> tuple[Number, float]:
        """The value, and how far from it a computation in doubles may land."""
        self._slack = 0.0
        value = self.value(node)
        return value, max(self._slack, DOUBLE_ROUNDING * abs(float(value)))

    def holds(self, condition: Node) -> bool:
        value = self.value(condition)
        return bool(value) and not self._mp.isnan(value)

    def value(self, node: Node) -> Number:
        mp, op = self._mp, node.op
        if op == "number":
            return mp.mpf(node.value)
        if op == "name":
            definitions = self._arithmetic.model.definitions
            if node.name not in self._known and (signed := signed_definition(node.name, definitions)):
                self._known[node.name] = self.value(signed), 0.0
            value, slack = self._known[node.name]
            self._slack = max(self._slack, slack)
            return value
        if op in ("if", "and", "or", "->"):
            return self._lazily(node)
        args = [self.value(arg) for arg in node.args]
        if op == "call" and node.name in self._arithmetic.model.networks:
            if (key := (node.name, *args)) not in self._calls:
                self._calls[key] = self._arithmetic.network(node.name, args)
            outputs, slack = self._calls[key]
            self._slack = max(self._slack, slack)
            return outputs[int(node.value)]
        if op in ("+", "-", "%") and mp.isfinite(args[0]):
            self._slack = max(self._slack, DOUBLE_ROUNDING * abs(float(args[0])))
        return self._arithmetic.apply(node.name or op, *args)

    def _lazily(self, node: Node) -> Number:
        """What is not needed is not computed, so it may be undefined."""
        slack, test = self._slack, self.value(node.args[0])
        self._slack = slack  # a test's terms do not go into the result
        if self._mp.isnan(test):
            return test
        if node.op == "if":
            return self.value(node.args[1 if test else 2])
        if bool(test) == (node.op == "or"):
            return self._mp.mpf(node.op != "and")
        return self._arithmetic.apply("!=", self.value(node.args[1]), 0)
