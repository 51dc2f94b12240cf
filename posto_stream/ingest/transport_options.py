"""The `[mqtt]` and `[zeromq]` tables of the configuration."""

from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, structs

MAX_FRAME_BYTES = 16 * 2**20
"""A larger message is never read into memory. The intake, which counts refusals, has a lower limit."""


class MqttOptions(Struct, frozen=True, forbid_unknown_fields=True):
    qos: Literal[0, 1] = 1
    client_id: str | None = None  # with one, the broker keeps the session while the program is down
    keepalive_seconds: Annotated[int, Meta(ge=1, le=65535)] = 5
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None  # by default, the system's authorities
    certificate_file: str | None = None
    key_file: str | None = None


class ZeromqOptions(Struct, frozen=True, forbid_unknown_fields=True):
    heartbeat_seconds: Annotated[float, Meta(ge=0.05, le=1000)] = 2.0
    push_pull_heartbeats: bool = False  # they cut off a peer that pushes back, and lose what is in transit
    secret_key_file: str | None = None
    allowed_keys: tuple[str, ...] = ()  # who may connect to a socket that binds
    server_key: str | None = None  # whom a socket that connects expects


class TransportOptions(Struct, frozen=True, forbid_unknown_fields=True):
    mqtt: MqttOptions = MqttOptions()
    zeromq: ZeromqOptions = ZeromqOptions()

    def inside(self, folder: Path) -> Self:
        """These options with their relative paths taken from `folder`."""
        tables = {}
        for name, table in structs.asdict(self).items():
            files = {k: v for k, v in structs.asdict(table).items() if k.endswith("_file") and v}
            paths = {key: str(folder / Path(path).expanduser()) for key, path in files.items()}
            tables[name] = structs.replace(table, **paths)
        return structs.replace(self, **tables)
