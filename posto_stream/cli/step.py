"""`posto-stream step`"""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from posto_stream.analysis.tables import figure
from posto_stream.cli import options
from posto_stream.cli.model_options import require_start, with_model
from posto_stream.errors import InputError, located, printable, suggestion
from posto_stream.records import Record

if TYPE_CHECKING:
    from posto_stream.analysis.step import Stepper
    from posto_stream.model.model import Model

_HELP = """\
  Enter                   take a step, with its noise drawn
  NAME=VALUE ...          take a step with this noise and these inputs; inputs then stay
  run N [NAME=VALUE ...]  take N steps, stopping at a violation
  undo [N]                go back
  save FILE               write the run as a log (.jsonl or .lg)
  help, quit"""


@click.command("step")
@with_model()
@options.seed
@options.as_json
def command(model: "Model", seed: int | None, as_json: bool) -> None:
    """Simulate one step at a time: choose or draw the noise and inputs, undo, and save the run as a log.

    Commands come from the keyboard or from standard input; `help` lists them.

    \b
    Example:
      posto-stream step configs/vehicle.json
    """
    require_start(model)
    from posto_stream.analysis.step import Stepper

    session = _Session(Stepper(model, seed or 0), as_json)
    interactive = sys.stdin.isatty()
    if interactive:
        session.help()
    session.show()
    for number, line in enumerate(_typed() if interactive else sys.stdin, 1):
        if line.strip().lower() in ("quit", "q", "exit"):
            break
        try:
            with located(f"line {number}"):
                session.obey(line)
        except (InputError, OSError) as error:
            if not interactive:
                raise
            click.secho(printable(str(error).removeprefix(f"line {number}: ")), fg="yellow", err=True)


def _typed() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` editing and a history)
    while True:
        try:
            yield input("> ")
        except EOFError:
            return
        except KeyboardInterrupt:
            click.echo("\nType quit to leave.", err=True)


class _Session:
    def __init__(self, stepper: "Stepper", as_json: bool) -> None:
        self.stepper, self.as_json = stepper, as_json

    def obey(self, line: str) -> None:
        verb, rest = (*line.split(maxsplit=1), "", "")[:2]
        verb = verb.lower()
        if not verb or "=" in verb or rest.startswith("="):
            self.run(1, line)
        elif verb == "run":
            count, choices = (*rest.split(maxsplit=1), "", "")[:2]
            self.run(_count(count), choices)
        elif verb in ("undo", "u"):
            self.stepper.undo(_count(rest or "1"))
            self.show()
        elif verb == "save":
            self.save(rest.strip())
        elif verb in ("help", "?"):
            self.help()
        else:
            raise InputError(
                f"unknown command {verb!r}{suggestion(verb, ['run', 'undo', 'save', 'help', 'quit'])}"
            )

    def run(self, count: int, text: str) -> None:
        choices = {}
        for pair in re.sub(r" ?= ?", "=", " ".join(text.replace(",", " ").split())).split():
            name, _, value = pair.partition("=")
            with suppress(ValueError):
                choices[name] = float(value)
            if not math.isfinite(choices.get(name, math.nan)):
                raise InputError(f"expected NAME=NUMBER, found {pair!r}")
        for _ in range(count):
            with redirect_stdout(sys.stderr):  # a Python model may print
                moment = self.stepper.step(choices)
            self.show()
            if moment.broken or not all(
                map(math.isfinite, moment.rows.ravel()[: len(self.stepper.model.states)])
            ):
                break

    def save(self, name: str) -> None:
        from posto_stream.replay.logs import write_log

        if not name:
            raise InputError("say where: save run.jsonl")
        path, model, records = Path(name).expanduser(), self.stepper.model, self.stepper.records()
        if path.exists():
            raise InputError(f"{name} exists; choose another name")
        if not all(math.isfinite(moment.signals[s]) for moment in self.stepper.moments for s in model.states):
            raise InputError("a state is not finite; undo those steps first")
        if path.suffix.lower() == ".lg":
            if model.inputs:
                raise InputError("a .lg file cannot hold inputs; save as .jsonl")
            records = [Record(m.t, tuple(m.signals[s] for s in model.states)) for m in self.stepper.moments]
        write_log(path, records)
        click.echo(printable(f"Saved {len(records):,} records as {path}."), err=True)

    def help(self) -> None:
        model = self.stepper.model
        choices = [f"{name} is {law}" for name, law in model.noise.items()]
        choices += [f"{name} is an input" for name in model.inputs]
        for number, transition in enumerate(model.transitions, 1):
            choices.append(f"transition={number} changes {', '.join(transition.update) or 'nothing'}")
        click.echo("\n".join([_HELP, *map(printable, choices)]), err=True)

    def show(self) -> None:
        now, parameters = self.stepper.moments[-1], self.stepper.parameters
        if self.as_json:
            fields = {"t": now.t, "state": now.signals, "parameters": parameters, "inputs": now.inputs}
            options.print_json(fields | {"noise": now.noise, "margins": now.margins, "violated": now.broken})
            return
        first = len(self.stepper.moments) == 1
        parts = [f"t={figure(now.t)}", _pairs(now.signals)]
        parts += [f"with {_pairs(parameters)}"] if first and parameters else []
        parts += [f"after {_pairs(now.inputs | now.noise)}"] if not first and now.inputs | now.noise else []
        parts += [f"margin {figure(margin)} to {text}" for text, margin in now.margins.items()]
        possible = [f"{index} (rate {figure(rate)})" for index, rate in enumerate(now.rates, 1) if rate]
        parts += [f"next: {', '.join(possible) or 'none'}"] if now.rates else []
        parts += [f"UNSAFE: {', '.join(now.broken)}"] if now.broken else []
        click.secho(printable(" | ".join(parts)), fg="red" if now.broken else None)


def _pairs(values: dict[str, float]) -> str:
    return " ".join(f"{name}={figure(value)}" for name, value in values.items())


def _count(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 12):
        raise InputError(f"expected a number of steps, found {text.strip()!r}")
    return int(text)
