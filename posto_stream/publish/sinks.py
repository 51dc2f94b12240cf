"""Where events go. Each transport is imported only when a URL asks for it."""

from typing import Protocol

from posto_stream.errors import located
from posto_stream.ingest.endpoints import SINK_SCHEMES, Report, parse_endpoint
from posto_stream.ingest.transport_options import TransportOptions
from posto_stream.publish.file_sink import FileSink
from posto_stream.publish.outgoing import Outgoing

__all__ = ["Outgoing", "Sink", "open_sink"]


class Sink(Protocol):
    name: str  # safe to print

    async def start(self) -> None:
        """Open, bind or begin to connect. It does not wait for a peer."""

    async def send(self, batch: list[Outgoing]) -> None:
        """Return once the batch is handed over, however long the peer is away. One call at a time."""

    async def close(self) -> None: ...


def open_sink(url: str, options: TransportOptions, report: Report, *, verbatim_topic: bool = False) -> Sink:
    """A sink that is checked but not started.

    With `verbatim_topic` it acts as a vehicle: payloads go to the URL's own topic, and nothing is added.
    """
    endpoint = parse_endpoint(url, SINK_SCHEMES)
    if endpoint is None:
        return FileSink(url, report, append=not verbatim_topic)
    with located(url):
        if endpoint.scheme.startswith("mqtt"):
            from posto_stream.publish.mqtt_sink import MqttSink

            return MqttSink(endpoint, options.mqtt, report, verbatim_topic)
        from posto_stream.publish.zeromq_sink import ZeromqSink

        return ZeromqSink(endpoint, options.zeromq, report, verbatim_topic)
