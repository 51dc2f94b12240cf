"""The semantics spelled out by brute force, and random formulas to try it on."""

import math

from posto_stream.model.parser import parse

INF = math.inf
NAMES = ("x", "y", "z")


def tree_of(text, names=NAMES):
    return parse(text, names, formula=True)


def brute(node, signals, index, times=None, *, unknown=None):
    """Robustness at a sample. With `unknown` the trace goes on, and what is to come has that value."""
    length = len(next(iter(signals.values())))
    memo = {}

    def time(k):
        return k if times is None else times[k]

    def value(node, i, unknown):
        key = (id(node), i, unknown)
        if key not in memo:
            memo[key] = compute(node, i, unknown)
        return memo[key]

    def compute(node, i, unknown):
        op, args = node.op, node.args
        flipped = None if unknown is None else -unknown
        if i >= length:
            return -INF if unknown is None else unknown
        if op in ("<", ">"):
            return (signals[args[0].name][i] - args[1].value) * (1 if op == ">" else -1)
        if op == "not":
            return -value(args[0], i, flipped)
        if op == "->":
            return max(-value(args[0], i, flipped), value(args[1], i, unknown))
        if op in ("and", "or"):
            return (min if op == "and" else max)(value(arg, i, unknown) for arg in args)
        if op == "X":
            return value(args[0], i + 1, unknown)
        low, high = node.window[:2] if node.window else (0, INF)
        if op in "HOS":
            window = [j for j in range(i + 1) if low <= time(i) - time(j) <= high]
        else:
            end = length if unknown is None else length + int(low) + 1
            window = [j for j in range(i, end) if low <= time(j) - time(i) <= high]
        if op in "GH":
            return min((value(args[0], j, unknown) for j in window), default=INF)
        options = []
        for j in window:
            between = range(i, j) if op == "U" else range(j + 1, i + 1) if op == "S" else ()
            options.append(min([value(args[-1], j, unknown), *(value(args[0], k, unknown) for k in between)]))
        return max(options, default=-INF)

    return value(node, index, unknown)


def random_formula(random, depth, *, operators="GFUXHOS", unbounded="GFUHOS", longest=5, names=NAMES):
    def window(op):
        low = random.choice([0, 0, random.randint(0, 3)])
        if op in unbounded and random.random() < 0.2:
            return f"[{low},inf]" if low else ""
        return f"[{low},{low + random.randint(0, longest)}]"

    def make(depth):
        if depth == 0 or random.random() < 0.15:
            return f"({random.choice(names)} {random.choice('<>')} {random.choice([-0.75, 0.25, 1.25])})"
        op = random.choice([*operators, "not", "and", "or", "->"])
        if op in ("not", "X"):
            return f"({op} {make(depth - 1)})"
        if op in ("and", "or", "->", "U", "S"):
            return f"({make(depth - 1)} {op}{window(op) if op in 'US' else ''} {make(depth - 1)})"
        return f"({op}{window(op)} {make(depth - 1)})"

    return make(depth)


def random_signals(random, length, names=NAMES):
    return {name: [random.randint(-6, 6) / 2 for _ in range(length)] for name in names}
