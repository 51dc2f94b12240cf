"""The signed Euclidean distance to a polyhedron Ax <= b, as a plain expression.

Inside, it is the distance to the nearest plane. Outside, the nearest point lies on a face: the meet of a
few independent planes. Each face whose Lagrange multipliers are all non-negative gives a lower bound on
the distance, and the nearest point's face attains it. So the distance is the greatest such bound, and
needs no iteration.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from posto_stream.errors import InputError
from posto_stream.logic.arrays import evaluate
from posto_stream.model.expression import Node, call, number

MAX_COMPILED_FACES = 200
MAX_FACES = 5_000


def polyhedron_condition(node: Node, constants: Mapping[str, float], max_faces: int) -> Node:
    """`polyhedron(A, x, b)` as a comparison whose robustness is the signed distance."""
    if len(node.args) != 3 or any(arg.op != "list" for arg in node.args):
        raise InputError("write polyhedron(A, x, b) with three lists: polyhedron([[1, 1]], [x, y], [150])")
    rows, point, limits = (arg.args for arg in node.args)
    matrix = [row.args for row in rows] if all(row.op == "list" for row in rows) else [rows]
    entries = [entry for row in matrix for entry in row]
    if any(each.op == "list" for each in (*entries, *point, *limits)):
        raise InputError("A must be a list of rows, and x and b must be flat lists")
    if any(len(row) != len(point) for row in matrix) or len(matrix) != len(limits):
        raise InputError(f"A must have {len(limits)} rows, as b has, of {len(point)} numbers, as x has")
    if any(not entry.names() <= constants.keys() for entry in entries):
        raise InputError("A can hold only numbers and constants")
    numbers = np.array([[evaluate(entry, constants) for entry in row] for row in matrix], dtype=np.float64)
    return Node(">=", (signed_distance(numbers, point, limits, max_faces), number(0)))


def signed_distance(
    matrix: np.ndarray, point: Sequence[Node], limits: Sequence[Node], max_faces: int
) -> Node:
    lengths = np.linalg.norm(matrix, axis=1)
    if not np.all(np.isfinite(lengths) & (lengths > 0)):
        raise InputError("each row of A must be finite and not all zero")
    # Dividing last keeps a point that is exactly on a plane exactly on it.
    beyond = [
        Node("/", (Node("-", (_combination(row, point), limit)), number(length)))
        for row, limit, length in zip(matrix, limits, lengths, strict=True)
    ]
    farthest = _balanced(partial(call, "max"), beyond)
    if len(beyond) == 1:
        return Node("neg", (farthest,))
    normals = matrix / lengths[:, None]
    groups = [(group, np.linalg.matrix_rank(normals[group])) for group in _orthogonal_groups(normals)]
    faces = sum(math.comb(len(group), size) for group, rank in groups for size in range(1, rank + 1))
    if faces > max_faces:
        raise InputError(
            f"this polyhedron may have {faces:,} faces, edges and corners; the limit is {max_faces:,}"
        )
    squares = [
        _balanced(partial(call, "max"), list(_squared_bounds(normals, beyond, group, rank)))
        for group, rank in groups
    ]
    outside = call("max", farthest, call("sqrt", _sum(squares)))
    return Node("neg", (Node("if", (Node(">", (farthest, number(0))), outside, farthest)),))


def _orthogonal_groups(normals: np.ndarray) -> list[list[int]]:
    """Squared distances to groups of planes at right angles add up, so a box has few faces to try."""
    groups: list[list[int]] = []
    for index, normal in enumerate(normals):
        joined = [group for group in groups if np.any(normals[group] @ normal)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(member for group in joined for member in group), index])
    return groups


def _squared_bounds(normals: np.ndarray, beyond: list[Node], group: list[int], rank: int) -> Iterator[Node]:
    for size in range(1, rank + 1):
        for planes in map(list, combinations(group, size)):
            if np.linalg.matrix_rank(normals[planes], tol=1e-7) == size:
                excess = [beyond[plane] for plane in planes]
                inverse = np.linalg.pinv(normals[planes])
                multipliers = [_combination(row, excess) for row in inverse.T @ inverse]
                square = _sum(Node("*", pair) for pair in zip(multipliers, excess, strict=True))
                allowed = Node(">=", (_balanced(partial(call, "min"), multipliers), number(0)))
                yield Node("if", (allowed, call("max", square, number(0)), number(0)))


def _combination(weights: np.ndarray, terms: Sequence[Node]) -> Node:
    pairs = zip(weights, terms, strict=True)
    return _sum(
        term if weight == 1 else Node("*", (number(weight), term)) for weight, term in pairs if weight
    )


def _sum(terms: Iterable[Node]) -> Node:
    return _balanced(lambda left, right: Node("+", (left, right)), list(terms))


def _balanced(join: Callable[[Node, Node], Node], nodes: list[Node]) -> Node:
    half = len(nodes) // 2
    return join(_balanced(join, nodes[:half]), _balanced(join, nodes[half:])) if half else nodes[0]
