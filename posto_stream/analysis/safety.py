"""What `checkSafety` does, for the command line and for System alike."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from posto_stream.analysis.simulations import Say, boxes_of, silent
from posto_stream.errors import InputError, located, suggestion
from posto_stream.events import Alarm, Verdict, encode
from posto_stream.model.model import Model
from posto_stream.monitor.settings import Settings
from posto_stream.publish.lines import step
from posto_stream.records import Record
from posto_stream.replay.logs import read_log

if TYPE_CHECKING:
    from posto_stream.ingest.mapping import MappingConfig
    from posto_stream.monitor.check import Examination

PLOTTED_PATHS = 40
PLOTTED_VALUES = 2_000_000


def read_whole_log(
    path: Path, model: Model, mapping: "MappingConfig | None" = None, stream: str | None = None
) -> list[Record]:
    """The records of one stream, all of which fit the model. A log of one stream need not name it."""
    if mapping is None and path.suffix.lower() not in (".csv", ".tsv"):
        records = list(read_log(path))
    else:
        from posto_stream.replay.recordings import read_records

        records = list(read_records(path, model, mapping))
    with located(path):
        streams = dict.fromkeys(record.stream for record in records)
        if not streams:
            raise InputError("the log has no records")
        if len(streams) > 1:
            if stream not in streams:
                raise InputError(
                    f"it has several streams: choose with --stream{suggestion(stream or '', streams)}"
                )
            records = [record for record in records if record.stream == stream]
        for record in records:
            model.readings(record)
    return records


class Findings(NamedTuple):
    model: Model
    records: Sequence[Record]
    examination: "Examination"
    settings: Settings
    seconds: float

    @property
    def verdict(self) -> Verdict:
        return self.examination.verdict

    def lines(self) -> list[str]:
        verdict, alarms, times = self.verdict, self.examination.alarms, [record.t for record in self.records]
        if alarms:
            reason = _alarm_words(alarms)
        elif found := verdict.counterexample:
            what = found.violation
            broken = f"breaks {what.property}" if what.property else f"reaches {what.constraint}"
            reason = (
                f"a trajectory that fits the records {broken} at t={step(what.t)} (possible, not observed)"
            )
        elif verdict.verdict == "SAFE":
            reason = f"no valid trajectory is unsafe, at confidence {self.settings.confidence}"
        else:
            reason = f"{verdict.detail} ({verdict.cause})"
        lines = [
            f"{verdict.verdict}: {reason}",
            f"  records       {len(times):,}, from t={step(min(times))} to t={step(max(times))}",
        ]
        if verdict.valid:
            kind = "exact" if verdict.exact else "approximate"
            lines.append(
                f"  trajectories  {verdict.valid:,} valid, {self.examination.tried:,} tried ({kind})"
            )
        if verdict.risk and verdict.valid:
            lines.append(f"  risk          {100 * verdict.risk:.3g}% of the valid trajectories are unsafe")
        for name, each in (verdict.properties or {}).items():
            facts = [f"{name}: {each.verdict}", *[f"risk {100 * each.risk:.3g}%"] * bool(each.risk)]
            facts += [f"robustness {each.robustness:.4g}"] * math.isfinite(each.robustness)
            lines.append(f"  property      {', '.join(facts + ['an obligation is pending'] * each.pending)}")
        return [*lines, f"  time          {self.seconds:.3f} s"]


def _alarm_words(alarms: Sequence[Alarm]) -> str:
    times = ", ".join(step(alarm.t) for alarm in alarms[:8]) + (", ..." if len(alarms) > 8 else "")
    limits = " or ".join(dict.fromkeys(alarm.constraint for alarm in alarms))
    count = "a record reaches" if len(alarms) == 1 else f"{len(alarms):,} records reach"
    return f"{count} {limits}, at t={times}"


def require_constraints(model: Model) -> None:
    if not model.constraints and not model.properties:
        raise InputError(
            f"{model.name}: nothing is said to be unsafe; give safety_constraints or --constraints"
        )


def check_log(
    model: Model, records: Sequence[Record], seed: int, settings: Settings, plots: bool, say: Say = silent
) -> Findings:
    require_constraints(model)
    from posto_stream.monitor.check import examine

    span = max(record.t for record in records) - min(record.t for record in records) + 1
    paths = min(PLOTTED_PATHS, int(PLOTTED_VALUES / span)) if plots else 0
    started = time.perf_counter()
    examination = examine(
        model,
        records,
        seed=seed,
        settings=settings,
        paths=paths,
        progress=lambda share: say(f"Sampling: {share:.0%}"),
    )
    return Findings(model, records, examination, settings, time.perf_counter() - started)


def save_findings(
    findings: Findings, folder: Path, stem: str, plots: bool = True, say: Say = silent
) -> list[str]:
    """The counterexample, if there is one, and a plot of each state."""
    model, examination, verdict = findings.model, findings.examination, findings.verdict
    folder.mkdir(parents=True, exist_ok=True)
    saved = []
    if verdict.counterexample:
        saved.append(str(folder / f"{stem}_counterexample.json"))
        Path(saved[-1]).write_bytes(encode(verdict.counterexample) + b"\n")
    for number, each in enumerate((verdict.properties or {}).values()):
        if each.counterexample not in (None, verdict.counterexample):
            saved.append(str(folder / f"{stem}_property{number}_counterexample.json"))
            Path(saved[-1]).write_bytes(encode(each.counterexample) + b"\n")
    if not plots:
        return saved
    from posto_stream.publish.plots import Scene, save_state_plot

    paths = examination.paths
    scene = Scene(
        boxes_of(model, findings.records),
        model.limits,
        {alarm.t for alarm in examination.alarms},
        examination.times,
        {state: paths[:, row] for row, state in enumerate(model.states)},
        counterexample=verdict.counterexample,
        jumps=bool(model.transitions),
    )
    for row, state in enumerate(model.states):
        saved.append(str(folder / f"{stem}_state{row}.png"))
        say(f"Drawing {saved[-1]}")
        save_state_plot(scene, state, saved[-1], f"{stem} is {findings.lines()[0]}")
    return saved
