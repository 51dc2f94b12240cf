"""Many logs at once, here or on Dask, each boiled down to one row."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from msgspec import Struct

from posto_stream.analysis.safety import check_log, read_whole_log
from posto_stream.errors import InputError, located
from posto_stream.events import Cause, Outcome, Verdict, worst
from posto_stream.ingest.intake import Intake
from posto_stream.records import Record
from posto_stream.replay.recordings import read_recording
from posto_stream.service.config import Config
from posto_stream.service.dask_client import dask_client, uses_dask
from posto_stream.service.rules import Rules

Kind = Literal["replay", "check"]

MAX_UPLOAD_BYTES = 1 << 30


class Summary(Struct, tag="summary"):
    log: str
    verdict: Outcome = "UNKNOWN"
    cause: Cause | None = None
    risk: float | None = None  # the highest of any stream
    first_unsafe: int | float | None = None
    records: int = 0
    streams: int = 0
    incidents: int | None = None
    error: str | None = None


def summarize_all(
    kind: Kind, logs: Sequence[Path], config: Config, rules: Rules, progress: Callable[[Summary], None]
) -> list[Summary]:
    """In the order of `logs`. `progress` hears of each as it is done."""
    if uses_dask(config):
        return asyncio.run(_on_dask(kind, logs, config, rules, progress))
    summaries = []
    for log in logs:
        summaries.append(summarize(kind, log, config, rules))
        progress(summaries[-1])
    return summaries


def summarize(kind: Kind, log: Path, config: Config, rules: Rules) -> Summary:
    """A log that cannot be read gets a row too, so that it does not cost the others theirs."""
    summary = Summary(str(log))
    try:
        verdicts = (_replay if kind == "replay" else _check)(log, config, rules, summary)
    except InputError as error:
        summary.error = str(error)
    except OSError as error:
        summary.error = f"{log}: {error.strerror}"
    else:
        summary.verdict, summary.streams = worst(*(each.verdict for each in verdicts)), len(verdicts)
        summary.cause = next(each.cause for each in verdicts if each.verdict == summary.verdict)
        summary.risk = max((each.risk for each in verdicts if each.risk >= 0), default=None)
    return summary


def _replay(log: Path, config: Config, rules: Rules, summary: Summary) -> list[Verdict]:
    monitors: dict[str, Any] = {}
    latest: dict[str, Verdict] = {}

    def model_for(stream: str) -> Any:
        if stream not in monitors and len(monitors) >= config.limits.streams:
            raise InputError(f"limits.streams allows {config.limits.streams:,} streams")
        return rules.profile_for(stream).model

    intake, summary.incidents = Intake(config, model_for, config.monitor.late_records), 0
    for payload, topic, arrival, place in read_recording(log, config):
        with located(place):
            for record in intake.accept(payload, topic=topic, arrival=arrival):
                if not isinstance(record, Record):
                    continue
                name = record.stream
                if name not in monitors:
                    monitors[name] = rules.recipe.monitor(rules.profile_for(name).place, name)
                verdict = latest[name] = monitors[name].push(record)
                summary.records += 1
                summary.incidents += sum(each.status == "opened" for each in monitors[name].changes)
                if verdict.now == "UNSAFE" and summary.first_unsafe is None:
                    summary.first_unsafe = verdict.t
    if not latest:
        raise InputError(f"{log}: there are no records in it")
    return list(latest.values())


def _check(log: Path, config: Config, rules: Rules, summary: Summary) -> list[Verdict]:
    (model,), seed, settings = rules.recipe
    records = read_whole_log(log, model)
    with located(log):
        found = check_log(model, records, seed, settings, plots=False).examination
    unsafe = [alarm.t for alarm in found.alarms]
    if counterexample := found.verdict.counterexample:
        unsafe.append(counterexample.violation.t)
    summary.records, summary.first_unsafe = len(records), min(unsafe, default=None)
    return [found.verdict]


async def _on_dask(
    kind: Kind, logs: Sequence[Path], config: Config, rules: Rules, progress: Callable[[Summary], None]
) -> list[Summary]:
    done: dict[int, Summary] = {}
    waiting = iter(enumerate(logs))

    async def work_through(client: Any, remaining: Iterable[tuple[int, Path]]) -> None:
        for index, log in remaining:
            try:
                # Our own workers share this disk. A cluster's need not, so each log travels with its task.
                files = await asyncio.to_thread(_contents, log) if config.scheduler else None
                done[index] = await client.submit(
                    _summarize_copy, kind, log, files, config, rules, pure=False
                )
            except (InputError, OSError) as error:
                done[index] = Summary(str(log), error=f"{log}: {getattr(error, 'strerror', error)}")
            progress(done[index])

    async with dask_client(config) as client:
        await client.wait_for_workers(1)
        width = 2 * sum((await client.nthreads()).values())
        await asyncio.gather(*(work_through(client, waiting) for _ in islice(logs, width)))
    return [done[index] for index in range(len(logs))]


def _contents(log: Path) -> dict[str, bytes]:
    files = [each for each in log.rglob("*") if each.is_file()] if log.is_dir() else [log]
    if sum(each.stat().st_size for each in files) > MAX_UPLOAD_BYTES:
        raise InputError(
            f"at most {MAX_UPLOAD_BYTES >> 20:,} MB of a log can be sent to a cluster; use --workers"
        )
    return {each.relative_to(log.parent).as_posix(): each.read_bytes() for each in files}


def _summarize_copy(
    kind: Kind, log: Path, files: dict[str, bytes] | None, config: Config, rules: Rules
) -> Summary:
    if files is None:
        return summarize(kind, log, config, rules)
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        summary = summarize(kind, Path(folder, log.name), config, rules)
    summary.error = summary.error and summary.error.replace(summary.log, str(log))
    summary.log = str(log)
    return summary
