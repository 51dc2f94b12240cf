"""Which inputs, noise, parameters and states feed which, as a Mermaid flowchart."""

from collections.abc import Iterator

from posto_stream.model.expression import Node
from posto_stream.model.model import Model

_SHAPES = {
    "input": '[/"{}"/]', "noise": '(("{}"))', "parameter": '{{{{"{}"}}}}', "constant": '>"{}"]',
    "state": '["{}"]', "definition": '(["{}"])', "network": '[["{}"]]', "function": '[["{}"]]',
    "transition": '[["{}"]]', "check": '("{}")',
}  # fmt: skip

Vertex = tuple[str, str]  # its kind and its label


def mermaid(model: Model, *, constants: bool = False) -> str:
    """Solid arrows act within a step, and thick ones set the next state."""
    groups = {
        "input": model.inputs, "noise": model.noise, "parameter": model.parameters,
        "constant": model.constants if constants else (),
        "state": model.states, "definition": model.definitions,
    }  # fmt: skip
    named = {name: (kind, name) for kind, names in groups.items() for name in names}
    if "t" not in model.declared:
        named["t"] = ("input", "t")
    edges = list(dict.fromkeys(_edges(model, named)))
    vertices = [vertex for name, vertex in named.items() if name in model.declared]
    vertices += [vertex for edge in edges for vertex in edge]
    # Generated ids, since a name such as `end` means something to Mermaid.
    ids = {vertex: f"n{index}" for index, vertex in enumerate(dict.fromkeys(vertices))}
    lines = [f"{ids[kind, label]}{_SHAPES[kind].format(_escaped(label))}" for kind, label in ids]
    lines += [f"{ids[a]} {'==>' if b[0] == 'state' else '-->'} {ids[b]}" for a, b in edges]
    lines += [f"style {ids[vertex]} stroke:#d1242f" for vertex in ids if vertex[0] == "check"]
    return "\n    ".join(["flowchart LR", *lines])


def _edges(model: Model, named: dict[str, Vertex]) -> Iterator[tuple[Vertex, Vertex]]:
    def feeding(root: Node, target: Vertex) -> Iterator[tuple[Vertex, Vertex]]:
        if root.op == "name" and root.name in named:
            yield named[root.name], target
        elif root.op == "call" and root.name in model.networks:
            yield ("network", root.name), target
            target = ("network", root.name)
        for arg in root.args:
            yield from feeding(arg, target)

    for name, expression in (*model.definitions.items(), *model.equations.items()):
        yield from feeding(expression, named[name])
    for number, (guard, rate, update) in enumerate(model.transitions, 1):
        jump = ("transition", f"transition {number}")
        for expression in (guard, rate, *update.values()):
            yield from feeding(expression, jump)
        yield from ((jump, named[state]) for state in update)
    for state in model.states if model.dynamics else ():
        yield named[state], ("function", model.name)
        yield ("function", model.name), named[state]
    for text, unsafe in model.constraints:
        yield from feeding(unsafe, ("check", f"unsafe: {text}"))
    for name, (_, formula) in model.properties.items():
        yield from feeding(formula, ("check", f"property: {name}"))


def _escaped(label: str) -> str:
    """Mermaid's entity codes for all that it could read as syntax, HTML or Markdown."""
    return "".join(c if c.isalnum() or c in " _.,:+-=()/" else f"#{ord(c)};" for c in label)
