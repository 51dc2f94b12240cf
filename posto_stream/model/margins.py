"""Conditions as signed distances: positive where they hold, negative where they do not."""

from collections.abc import Mapping

from posto_stream.model.expression import COMPARISONS, CONNECTIVES, Node, call, named, number

TIE = 1e-300
"""Added or taken away on a boundary, so that the sign alone tells `<` from `<=`."""

_HOLDS = " holds"


def untied(margin: float) -> float:
    """A margin as users see it: 0 on the boundary."""
    return 0.0 if abs(margin) <= TIE else margin


def signed(condition: Node) -> Node:
    """The robustness of a condition without temporal operators. It is never 0.

    A bare name becomes a new name, which `signed_definition` explains.
    """
    op, args = condition.op, condition.args
    if op == "name":
        return named(condition.name + _HOLDS)
    if op == "not":
        return Node("neg", (signed(args[0]),))
    if op == "->":
        return call("max", Node("neg", (signed(args[0]),)), signed(args[1]))
    if op in CONNECTIVES:
        return call("min" if op == "and" else "max", *map(signed, args))
    if op == "if":
        return Node("if", (args[0], signed(args[1]), signed(args[2])))
    if op not in COMPARISONS:
        return _truth(condition)
    distance = Node("-", args if op in (">", ">=", "==", "!=") else args[::-1])
    if op in ("==", "!="):
        distance = call("abs", distance)
    if op == "==":
        return Node("-", (number(TIE), distance))
    return Node("+" if op in ("<=", ">=") else "-", (distance, number(TIE)))


def plain_name(name: str) -> str:
    """The name that `signed` made another from, or else the name itself."""
    return name.removesuffix(_HOLDS)


def signed_definition(name: str, definitions: Mapping[str, Node]) -> Node | None:
    """What a name made by `signed` stands for, or None for any other name.

    Going by name keeps a definition that is used many times from being copied each time.
    """
    if not name.endswith(_HOLDS):
        return None
    plain = name.removesuffix(_HOLDS)
    return signed(definitions[plain]) if plain in definitions else _truth(named(plain))


def _truth(value: Node) -> Node:
    # Through sign(), so that NaN stays NaN.
    return Node("-", (Node("*", (number(2), call("abs", call("sign", value)))), number(1)))
