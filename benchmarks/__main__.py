"""Print each figure beside its baseline: `python -m benchmarks [NAME]...`."""

import pkgutil
import sys
from importlib import import_module

import benchmarks


def amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.3g}"


def main(names: list[str]) -> int:
    found = [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name != "__main__"]
    if unknown := set(names) - set(found):
        sys.exit(f"No benchmark is named {', '.join(unknown)}")
    missed = 0
    print("| Work | Ours | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    for name in names or found:
        module = import_module(f"benchmarks.{name}")
        if not hasattr(module, "figures") or (getattr(module, "LONG", False) and not names):
            continue
        for figure in module.figures():
            bounds = (("≥", figure.at_least), ("≤", figure.at_most))
            target = ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
            missed += not figure.met
            print(
                f"| {figure.work} | {amount(figure.ours)} {figure.unit} "
                f"| {amount(figure.baseline)} ({figure.baseline_name}) | {amount(figure.ratio)} "
                f"| {target}{'' if figure.met else ' missed'} |",
                flush=True,
            )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
