"""A trajectory as a few lines of aligned text."""

from collections.abc import Mapping, Sequence

_MOST_LINES = 40


def figure(value: float, digits: int = 6) -> str:
    return f"{value + 0.0:.0f}" if abs(value) < 1e15 and value % 1 == 0 else f"{value:.{digits}g}"


def trajectory_table(
    t0: float,
    clock: Sequence[float] | None,
    columns: dict[str, list[float]],
    noise: dict[str, list[float]],
    parameters: Mapping[str, float],
) -> list[str]:
    """A chain has a `clock`, and its noise is left out, since the jumps say it all."""
    steps = range(int(t0), int(t0) + len(next(iter(columns.values()))))
    table = _step_table(clock, columns) if clock else _step_table(steps, columns | noise)
    fixed = ", ".join(f"{name} = {figure(value)}" for name, value in parameters.items())
    return [f"with {fixed}", *table] if fixed else table


def _step_table(times: Sequence[float], columns: Mapping[str, Sequence[float]]) -> list[str]:
    """One line a step. A long table loses the steps in which nothing new happens, then its middle."""
    steps = list(range(len(times)))
    if len(steps) > _MOST_LINES:
        steps = [
            k for k in steps if not 1 < k < len(times) - 1 or any(_turns(c, k) for c in columns.values())
        ]
    half, left_out = _MOST_LINES // 2, max(len(steps) - _MOST_LINES, 0)
    steps = steps[:half] + steps[half + left_out :]
    cells = [
        [name, *(figure(column[k]) if k < len(column) else "" for k in steps)]
        for name, column in (("t", times), *columns.items())
    ]
    widths = [max(map(len, column)) for column in cells]
    lines = [
        "  ".join(f"{cell:>{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in zip(*cells, strict=True)
    ]
    if left_out:
        lines.insert(1 + half, f"... {left_out:,} lines left out; --json has them all")
    return lines


def _turns(column: Sequence[float], k: int) -> bool:
    """Whether a value does something other than stay, or go on counting."""
    earlier, before, now = column[k - 2 : k + 1]
    return now != before and now - before != before - earlier
