"""The operator's channel: one line of JSON over TCP, and one line back.

It is deliberately not HTTP. Whatever a browser sends begins with a line that is not JSON, so no web page can
give a command, and vehicles' messages never come this way.
"""

import asyncio
import hmac
import ipaddress
import os
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from posto_stream.errors import InputError
from posto_stream.events import Outcome, encode

if TYPE_CHECKING:
    from posto_stream.service.pipeline import Pipeline, Stream

DEFAULT_ADDRESS = "127.0.0.1:9471"
TOKEN_VARIABLE = "POSTO_CONTROL_TOKEN"
WAIT_SECONDS = 5


class Request(Struct, forbid_unknown_fields=True):
    action: Literal["list", "reset", "end"]
    stream: str = ""
    token: str = ""


class Row(Struct, tag="stream"):
    stream: str
    t: int | float | None
    verdict: Outcome
    now: Outcome
    state: str
    open_incidents: int
    queued: int


class Reply(Struct):
    error: str | None = None
    done: bool = True  # false while the command waits behind the stream's records
    streams: list[Row] = []


def ask(host: str, port: int, request: Request) -> Reply:
    request.token = os.environ.get(TOKEN_VARIABLE, "")
    try:
        with socket.create_connection((host, port), timeout=WAIT_SECONDS + 10) as connection:
            connection.sendall(encode(request) + b"\n")
            reply = msgspec.json.decode(connection.makefile("rb").readline(1 << 28), type=Reply)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"no posto-stream answers at {host}:{port} ({error}); see --control") from None
    if reply.error:
        raise InputError(reply.error)
    return reply


async def serve(host: str, port: int, pipeline: "Pipeline") -> asyncio.Server:
    token = os.environ.get(TOKEN_VARIABLE, "")
    if not token and not _is_loopback(host):
        raise InputError(f"control: {host} is not loopback, so set a secret in {TOKEN_VARIABLE}")

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError, RecursionError, asyncio.CancelledError):
                async with asyncio.timeout(2 * WAIT_SECONDS):
                    request = msgspec.json.decode(await reader.readline(), type=Request)
                    allowed = not token or hmac.compare_digest(request.token.encode(), token.encode())
                    reply = await _obey(request, pipeline) if allowed else Reply(f"wrong {TOKEN_VARIABLE}")
                    writer.write(encode(reply) + b"\n")
                    await writer.drain()
        finally:
            writer.close()

    try:
        return await asyncio.start_server(answer, host, port, limit=8192)
    except OSError as error:
        raise InputError(
            f"control: cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}"
        ) from None


async def _obey(request: Request, pipeline: "Pipeline") -> Reply:
    if request.action == "list":
        rows = map(_row, pipeline.streams.values())
        order = ("UNSAFE", "UNKNOWN", "SAFE").index
        return Reply(streams=sorted(rows, key=lambda row: (order(row.now), order(row.verdict), row.stream)))
    try:
        pipeline.command(request.stream, "ended" if request.action == "end" else "reset", "by an operator")
    except InputError as error:
        return Reply(str(error))
    stream = pipeline.streams[request.stream]
    number = stream.numbered
    for _ in range(WAIT_SECONDS * 50):
        await asyncio.sleep(0.02)
        if not stream.jobs or stream.jobs[0].number > number:
            return Reply()
    return Reply(done=False)


def _row(stream: "Stream") -> Row:
    state = "signed off" if stream.signed_off else "stale" if stream.stale else "live"
    latest = stream.latest
    verdict, now = (latest.verdict, latest.now) if latest else ("UNKNOWN", "UNKNOWN")
    if state == "live" and not latest:
        state = "waiting"
    shown = now if state == "live" else "UNKNOWN"
    return Row(stream.name, stream.t, verdict, shown, state, len(stream.incidents), len(stream.jobs))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
