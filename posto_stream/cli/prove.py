"""`posto-stream prove`"""

import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import click

from posto_stream.analysis.tables import trajectory_table
from posto_stream.cli import options
from posto_stream.cli.main import INTERNAL_FAILURE
from posto_stream.cli.model_options import check_save, save_option, with_model
from posto_stream.cli.posto_options import report, working
from posto_stream.events import EXIT_STATUS, encode
from posto_stream.records import Interval

if TYPE_CHECKING:
    from posto_stream.analysis.prove import Claim, Proof
    from posto_stream.model.model import Model

_GRACE_SECONDS = 8  # enough to compile the kernel that replays a counterexample


@click.command("prove")
@with_model(input_ranges=True)
@click.option(
    "--invariant", metavar="CONDITION", help="A condition that helps the induction. It is proved too."
)
@click.option(
    "--time-limit", "--timeout", "seconds", type=options.POSITIVE, default=30, show_default=True,
    metavar="SECONDS", help="For all the claims together.",
)  # fmt: skip
@click.option("--method", type=click.Choice(["induction", "spacer"]), help="Use only this.  [default: both]")
@save_option
@options.as_json
def command(
    model: "Model", input_ranges: dict[str, Interval], invariant: str | None, seconds: float,
    method: str | None, save: Path | None, as_json: bool,
) -> int:  # fmt: skip
    """Prove the constraints and properties for all time and all noise, or find the shortest counterexample.

    It reasons over exact integers and reals. Exit status: 0 proved, 1 a counterexample, 3 not proved.

    \b
    Example:
      posto-stream prove configs/vehicle.json
      posto-stream prove configs/vehicle.json --set gain=4 --save gusts.json
    """
    check_save(save)
    from posto_stream.analysis.prove import prove

    standing: list[Proof] = []
    with working("Proving"):
        # Z3 can overrun its own timeout by minutes on non-linear arithmetic, and only exiting stops it.
        watchdog = threading.Timer(
            min(seconds, 1e6) + _GRACE_SECONDS, lambda: _leave(standing[-1], save, as_json)
        )
        watchdog.start()
        try:
            methods = [method] if method else ["induction", "spacer"]
            proof = prove(
                model, invariant=invariant, input_ranges=input_ranges, seconds=seconds, methods=methods,
                progress=standing.append,
            )  # fmt: skip
        finally:
            watchdog.cancel()
    return _report(proof, save, as_json)


def _leave(proof: "Proof", save: Path | None, as_json: bool) -> None:
    sys.stdout = sys.__stdout__
    status = INTERNAL_FAILURE
    try:
        status = _report(proof, save, as_json)
    finally:
        os._exit(status)


def _report(proof: "Proof", save: Path | None, as_json: bool) -> int:
    lines = [line for claim in proof.claims for line in _lines(claim)] + [f"Note: {n}." for n in proof.notes]
    if save and proof.counterexample:
        save.write_bytes(encode(proof.counterexample))
        lines.append(f"Saved the shortest counterexample as {save}.")
    report(proof, [*lines, f"Reasoned over {proof.arithmetic}, not floating point."], as_json)
    return EXIT_STATUS["SAFE" if proof.proved else "UNSAFE" if proof.counterexample else "UNKNOWN"]


def _lines(claim: "Claim") -> list[str]:
    name = f"{claim.property}: {claim.text}" if claim.property else claim.text
    if claim.proved:
        how = "Spacer" if claim.method == "spacer" else f"induction of depth {claim.depth}"
        return [f"PROVED      {name}", f"            by {how}"]
    if found := claim.counterexample:
        table = trajectory_table(
            found.t0, found.clock, found.states | found.inputs, found.noise, found.parameters
        )
        return [f"FAILS       {name}", *(f"            {line}" for line in (claim.reason, *table))]
    return [f"NOT PROVED  {name}", f"            {claim.reason}"]
