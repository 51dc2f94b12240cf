"""Where messages come from. Each transport is imported only when a URL asks for it."""

from typing import Protocol

from posto_stream.errors import InputError, located
from posto_stream.ingest.endpoints import SOURCE_SCHEMES, Report, parse_endpoint
from posto_stream.ingest.file_source import FileSource
from posto_stream.ingest.inbox import Delivery
from posto_stream.ingest.transport_options import TransportOptions

__all__ = ["Delivery", "Source", "open_source"]

_RECORDINGS = (".csv", ".tsv", ".bag", ".db3", ".mcap", ".tlog")


class Source(Protocol):
    name: str  # safe to print

    @property
    def ready(self) -> bool:
        """Whether a message that is sent now would arrive."""

    async def start(self) -> None:
        """Open, bind or begin to connect. It does not wait for a peer."""

    async def receive(self) -> list[Delivery]:
        """The next messages, or [] at the end of a file. Not calling it pushes back on the sender."""

    async def close(self) -> None: ...


def open_source(url: str, options: TransportOptions, report: Report) -> Source:
    """A source that is checked but not started. `report` hears of connections made and lost."""
    endpoint = parse_endpoint(url, SOURCE_SCHEMES)
    if endpoint is None:
        if url.lower().endswith(_RECORDINGS):
            raise InputError(f"{url}: a source has one message a line; use `posto-stream replay` for this")
        return FileSource(url)
    with located(url):
        if endpoint.scheme.startswith("mqtt"):
            from posto_stream.ingest.mqtt_source import MqttSource

            return MqttSource(endpoint, options.mqtt, report)
        from posto_stream.ingest.zeromq_source import ZeromqSource

        return ZeromqSource(endpoint, options.zeromq, report)
