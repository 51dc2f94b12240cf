"""The configuration file: what to monitor, where records come from and where events go."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace

from posto_stream.errors import InputError, located
from posto_stream.ingest.mapping import MappingConfig
from posto_stream.ingest.transport_options import MqttOptions, TransportOptions, ZeromqOptions
from posto_stream.monitor.settings import Settings
from posto_stream.schemas import convert

MAX_FILE_BYTES = 1_000_000

Seconds = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """Bounds on memory, disk and delay."""

    streams: Count = 2_000
    queue: Annotated[int, Meta(ge=10)] = 100_000  # records that wait for a verdict, over all streams
    lag: Seconds = 30.0  # that a live record may wait, unless its stream is catching up
    shed: bool = True  # false: hold back the senders instead, and their alarms with them
    sink_megabytes: Annotated[float, Meta(gt=0, le=1e6)] = 32.0
    counterexamples: Count = 1_000


class StreamRule(Struct, frozen=True, forbid_unknown_fields=True):
    """What differs for the streams whose names match a pattern such as `truck-*`."""

    match: str
    model: str | None = None
    states: list[str] | None = None
    constraints: str | list[Any] | None = None
    constants: dict[str, float] = {}
    stale_after: Seconds | None = None


class DaskOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Files for a `tls://` scheduler. Dask's own configuration serves for those left out."""

    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class Config(MappingConfig, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A posto-stream configuration. Paths are relative to its file."""

    model: str | None = None
    states: list[str] | None = None
    constraints: str | list[Any] | None = None
    constants: dict[str, float] = field(default_factory=dict)
    streams: list[StreamRule] = field(default_factory=list)
    seed: int = 0
    monitor: Settings = Settings()

    sources: list[str] = field(default_factory=list)
    sinks: list[str] = field(default_factory=list)
    mqtt: MqttOptions = MqttOptions()
    zeromq: ZeromqOptions = ZeromqOptions()
    metrics: str | None = None
    control: str | None = None

    expect: list[str] | None = None
    stale_after: Seconds = 30.0
    retire_after: Seconds = 600.0
    limits: Limits = Limits()

    state: str | None = None
    counterexamples: str | None = None
    plots: bool = True

    workers: Annotated[int, Meta(ge=1, le=1024)] | None = None
    scheduler: str | None = None
    dask: DaskOptions = DaskOptions()

    @property
    def transports(self) -> TransportOptions:
        return TransportOptions(mqtt=self.mqtt, zeromq=self.zeromq)

    def overridden(self, **flags: Any) -> "Config":
        """With the values of the flags that were given."""
        given = {name: value for name, value in flags.items() if value is not None and value != []}
        if settings := {name: given.pop(name) for name in ("confidence", "horizon") if name in given}:
            given["monitor"] = replace(self.monitor, **settings)
        if "workers" in given or "scheduler" in given:
            given = {"workers": None, "scheduler": None} | given
        if isinstance(self, FileConfig) and given.keys() & {"model", "states", "constraints", "seed"}:
            given["file"] = None
        return replace(self, **given)


class FileConfig(Config, frozen=True, kw_only=True):
    file: str | None  # to name in errors about the models, unless flags have a part in those


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    with located(path):
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"a configuration may have at most {MAX_FILE_BYTES:,} bytes")
        try:
            data = tomllib.loads(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError("not UTF-8 text") from None
        except RecursionError:
            raise InputError("nested too deeply") from None
        except ValueError as error:
            hint = "; give a model with --model" if path.suffix.lower() == ".json" else ""
            raise InputError(f"not TOML: {error}{hint}") from None
        return FileConfig(**asdict(_inside(convert(data, Config), path.parent)), file=str(path))


def parse_address(text: str, what: str) -> tuple[str, int]:
    """`HOST:PORT`, or a port alone, which means loopback."""
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        raise InputError(f"{what}: expected HOST:PORT, such as 127.0.0.1:9470, not {text!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


def _inside(config: Config, folder: Path) -> Config:
    def place(text: str) -> str:
        return text if text == "-" or "://" in text else str(folder / Path(text).expanduser())

    def placed(table: Any, *keys: str) -> Any:
        if isinstance(rules := getattr(table, "constraints", None), str) and rules.endswith(".json"):
            keys = (*keys, "constraints")
        return replace(table, **{key: place(value) for key in keys if (value := getattr(table, key))})

    transports = config.transports.inside(folder)
    return replace(
        placed(config, "model", "state", "counterexamples"),
        streams=[placed(rule, "model") for rule in config.streams],
        sources=[place(url) for url in config.sources],
        sinks=[place(url) for url in config.sinks],
        mqtt=transports.mqtt,
        zeromq=transports.zeromq,
        dask=placed(config.dask, "ca_file", "cert_file", "key_file"),
    )
