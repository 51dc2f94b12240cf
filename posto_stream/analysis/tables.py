"""A trajectory as a few lines of aligned text."""

from collections.abc import Mapping, Sequence

from posto_stream.events import Counterexample


def figure(value: float) -> str:
    return f"{value + 0.0:.0f}" if abs(value) < 1e15 and value % 1 == 0 else f"{value:.6g}"


def step_table(
    times: Sequence[float], columns: Mapping[str, Sequence[float | str]], most: int = 40
) -> list[str]:
    """One line a step. A long table loses the steps in which nothing new happens, then its middle."""
    steps = list(range(len(times)))
    if len(steps) > most:
        steps = [
            k for k in steps if not 1 < k < len(times) - 1 or any(_turns(c, k) for c in columns.values())
        ]
    left_out = max(len(steps) - most, 0)
    steps = steps[: most // 2] + steps[most // 2 + left_out :]
    cells = [
        [name, *("" if k >= len(c) else c[k] if isinstance(c[k], str) else figure(c[k]) for k in steps)]  # type: ignore[arg-type]
        for name, c in (("t", times), *columns.items())
    ]
    widths = [max(map(len, column)) for column in cells]  # type: ignore[arg-type]
    lines = [
        "  ".join(f"{cell:>{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in zip(*cells, strict=True)
    ]
    if left_out:
        lines.insert(1 + most // 2, f"... {left_out:,} lines left out; --json has them all")
    return lines


def counterexample_table(found: Counterexample) -> list[str]:
    length = len(next(iter(found.states.values())))
    noise = {} if found.clock else found.noise
    table = step_table(
        found.clock or range(int(found.t0), int(found.t0) + length), found.states | found.inputs | noise
    )
    fixed = ", ".join(f"{name} = {figure(value)}" for name, value in found.parameters.items())
    return [f"with {fixed}", *table] if fixed else table


def _turns(column: Sequence[float | str], k: int) -> bool:
    """Whether a value does something other than stay, or go on counting."""
    before, now = column[k - 1 : k + 1] if k < len(column) else (0, 0)
    if isinstance(now, str) or isinstance(before, str):
        return now != before
    return now != before and now - before != before - column[k - 2]  # type: ignore[operator]
