"""`posto-stream fit`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posto_stream.cli import backtest, options
from posto_stream.cli.progress import stage
from posto_stream.cli.score_table import print_score
from posto_stream.errors import InputError, located, printable, suggestion

if TYPE_CHECKING:
    from posto_stream.analysis.trips import Half
    from posto_stream.service.config import Config

Pairs = tuple[str, ...]


@click.command("fit")
@backtest.recording
@click.option(
    "--signal", "signals", multiple=True, metavar="NAME=FIELD", help="A signal to model. Repeatable."
)
@click.option("--scale", multiple=True, metavar="NAME=FACTOR", help="From the field's unit to the model's.")
@click.option("--tolerance", multiple=True, metavar="NAME=VALUE", help="The sensor's error, after scaling.")
@click.option(
    "--wrap", multiple=True, metavar="NAME=PERIOD", help="An angle's period, such as 360 or 6.2832."
)
@click.option("--topic", help="The topic, or MAVLink message type, that has the signals.")
@click.option("--stream", metavar="FIELD", help="The field that names the vehicle, if there are several.")
@click.option("--time", metavar="FIELD", help="The field with the time.  [default: one with a usual name]")
@click.option(
    "--time-unit",
    type=click.Choice(["days", "h", "min", "s", "ms", "us", "ns", "step"]),
    help="Of that field.",
)
@click.option(
    "--config", type=options.FILE, help="A TOML file with the mapping, in place of the flags above."
)
@click.option("--model", "own", type=options.FILE, help="Fit the noise of these equations, not a ready form.")
@click.option("--unsafe", multiple=True, metavar="CONDITION", help='Such as "speed > 33". Repeatable.')
@click.option("--box", is_flag=True, help="Keep a ready form's sensor errors as flat boxes, not Gaussian.")
@backtest.every
@backtest.half
@click.option(
    "--holdout",
    type=click.FloatRange(0, 0.9),
    default=0.3,
    show_default=True,
    help="The share at the end to test on; 0 skips the test.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="fitted",
    show_default=True,
    metavar="NAME",
    help="Writes NAME.json and NAME.toml.",
)
@click.option("--force", is_flag=True, help="Replace those files if they exist.")
@options.seed
@options.confidence
@options.as_json
def command(
    log: Path, config: Path | None, own: Path | None, unsafe: Pairs, box: bool, every: float | None,
    half: "Half | None", holdout: float, output: Path, force: bool, seed: int | None,
    confidence: float | None, as_json: bool, **mapping_flags: Any,
) -> None:  # fmt: skip
    """Write a model and a configuration, ready to run, from a recording.

    LOG is a CSV or JSON Lines file, a ROS bag, an MCAP file or a MAVLink tlog, at the highest rate that you
    have. Without --signal or --config, its fields are listed. The form (one axis, planar vehicle, 3-D flyer)
    follows from which signals turn out to move which.

    \b
    Examples:
      posto-stream fit drive.csv --signal speed=speed_mph --scale speed=0.44704 \\
          --tolerance speed=0.28 --unsafe "speed > 33" --every 5
      posto-stream fit drive.csv --config car.toml --model my-equations.json
    """
    from posto_stream.analysis.fitting.material import Reader
    from posto_stream.model.loading import model_from_dict
    from posto_stream.service.config import load_config

    given = load_config(config and config.resolve()).overridden(seed=seed, confidence=confidence)
    given = _with_flags(given, log, **mapping_flags)
    model_path, config_path = _outputs(output, log, force)
    constraints = [{"unsafe": each} for each in unsafe] or _inherited(given, own)
    reader = Reader(log, every, half, stage)
    if own:
        own_file = _own_file(own, given.constants, constraints)
        with located(own):
            model = model_from_dict(own_file)
        material = reader.for_model(model, given)
    else:
        material = reader.for_ready_form(given, constraints, not box)

    from posto_stream.analysis.fitting import fit

    seed = given.seed
    way = fit.own_noise(material, own_file, seed) if own else fit.ready_form(material, constraints, seed)
    (file, form, notes), score = fit.validated(way, material, fit.Trial(holdout, seed, given.monitor), stage)
    time, records = material.mapping.time, sum(map(len, material.trips))
    mapping = given.overridden(
        time=time, signals=material.mapping.signals, stale_after=max(given.stale_after, time.max_gap)
    )
    model_path.parent.mkdir(parents=True, exist_ok=True)
    model_path.write_text(_model_text(file), encoding="utf-8")
    config_path.write_text(_config_text(mapping, model_path.name), encoding="utf-8")
    if as_json:
        paths = {"model": str(model_path), "config": str(config_path)}
        summary = {"type": "fit", "form": form, **paths, "records": records, "notes": notes}
        options.print_json(summary | {"held_out": score})
        return
    click.echo(f"Fitted {records:,} records: {form}")
    for note in notes:
        click.echo(f"  {printable(note)}")
    if score:
        click.echo(f"\nOn the last {holdout:.0%} of them, with a fit to the rest:")
        print_score(score, "s" if file.get("step_seconds") else "steps")
    click.echo(f"\nWrote {model_path} and {config_path}. Next:")
    click.echo("  " + shlex.join(["posto-stream", "replay", str(log), "--config", str(config_path)]))
    click.echo("  " + shlex.join(["posto-stream", "run", str(config_path)]))


def _outputs(output: Path, log: Path, force: bool) -> tuple[Path, Path]:
    output = output / "fitted" if output.is_dir() else output
    stem = output.stem if output.suffix in (".json", ".toml") else output.name
    paths = output.with_name(f"{stem}.json"), output.with_name(f"{stem}.toml")
    for path in paths:
        if path.resolve() == log.resolve():
            raise InputError(f"{path} is the recording itself; choose another --output")
        if path.exists() and not force:
            raise InputError(f"{path} exists; choose another --output, or give --force")
    return paths


def _own_file(path: Path, constants: dict[str, float], constraints: list[dict[str, str]]) -> dict[str, Any]:
    """Its content, in a form that can be saved in any folder."""
    from posto_stream.model.loading import load_model

    if path.suffix.lower() != ".json":
        raise InputError(f"{path}: only the noise of a JSON model can be fitted")
    load_model(path, constants=constants)  # for its messages
    file = json.loads(path.read_bytes())
    if constants:
        file["constants"] |= constants
    for name, relative in file.get("networks", {}).items():
        file["networks"][name] = str((path.parent / relative).resolve())
    return file | ({"safety_constraints": constraints} if constraints else {})


def _inherited(config: "Config", own: Path | None) -> list[dict[str, str]]:
    """The limits that the configuration has so far, so that a fit never drops one."""
    from posto_stream.model.loading import load_model

    source = own or config.model
    if not (source and (config.constraints or not own)):
        if config.constraints:
            raise InputError("the configuration has constraints but no model; give them with --unsafe")
        return []
    model = load_model(
        source, states=config.states, constraints=config.constraints, constants=config.constants
    )
    lost = {name for each in model.constraints for name in each.unsafe.names()} - config.signals.keys()
    if not own and (lost or model.properties):
        lacking = f"limits on {min(lost)}" if lost else "properties"
        raise InputError(
            f"{source} has {lacking}, which a ready form would lack; "
            "give limits on the recorded signals with --unsafe, or keep the equations with --model"
        )
    return [{"unsafe": each.text} for each in model.constraints]


def _with_flags(
    config: "Config",
    log: Path,
    signals: Pairs,
    topic: str | None,
    stream: str | None,
    time: str | None,
    time_unit: Any,
    **numbers: Pairs,
) -> "Config":
    import msgspec
    from msgspec.structs import replace

    from posto_stream.ingest.mapping import SignalConfig
    from posto_stream.schemas import convert

    tables = msgspec.to_builtins(config.signals)
    for pair in signals:
        name, _, field = (part.strip() for part in pair.partition("="))
        tables.setdefault(name, {})["field"] = field or name
    for key, pairs in numbers.items():
        for pair in pairs:
            name, _, text = pair.rpartition("=")
            name = name.strip() or (next(iter(tables)) if len(tables) == 1 else "")
            if name not in tables:
                raise InputError(
                    f"--{key} {pair}: write a signal's name and a number{suggestion(name, tables)}"
                )
            tables[name][key] = click.FLOAT(text)
    # A MAVLink bridge has topics of its own, but keeps the type.
    place = {"where": {"type": topic}} if log.suffix.lower() == ".tlog" else {"topic": topic}
    converted = {}
    for name, table in tables.items():
        with located(f"signal {name}"):
            converted[name] = convert((place if topic else {}) | table, SignalConfig)
    clock = replace(config.time, field=time or config.time.field, unit=time_unit or config.time.unit)
    naming = replace(config.stream, field=stream or config.stream.field)
    return replace(config, signals=converted, time=clock, stream=naming)


def _model_text(file: dict[str, Any]) -> str:
    """JSON with one line for each equation, constant and noise."""

    def lines(value: Any) -> str:
        if not (isinstance(value, dict) and value):
            return json.dumps(value)
        return (
            "{\n"
            + ",\n".join(f"    {json.dumps(key)}: {json.dumps(each)}" for key, each in value.items())
            + "\n  }"
        )

    return "{\n" + ",\n".join(f"  {json.dumps(key)}: {lines(value)}" for key, value in file.items()) + "\n}\n"


def _config_text(config: "Config", model: str) -> str:
    import msgspec
    import tomli_w
    from msgspec.structs import replace

    def given(value: Any) -> Any:
        """Without the keys that have their defaults."""
        if isinstance(value, dict):
            return {key: given(each) for key, each in value.items()}
        if not isinstance(value, msgspec.Struct):
            return [given(each) for each in value] if isinstance(value, list) else value
        pairs = ((field, getattr(value, field.name)) for field in msgspec.structs.fields(value))
        return {field.encode_name: given(each) for field, each in pairs if each != default(field)}

    def default(field: Any) -> Any:
        return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()

    topics = dict.fromkeys(
        (signal.topic or "vehicles/+").removeprefix("/") for signal in config.signals.values()
    )
    sources = config.sources or [f"mqtt://127.0.0.1:1883/{topic}" for topic in topics or ["vehicles/+"]]
    tables = given(replace(config, model=model, states=None, constraints=None, constants={}, sources=sources))
    tables.setdefault("time", {})["max_gap"] = config.time.max_gap
    return tomli_w.dumps(tables)
