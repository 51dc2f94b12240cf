"""ZeroMQ sources and sinks, against plain pyzmq sockets and against each other."""

import asyncio
import socket

import pytest
import zmq
import zmq.asyncio
import zmq.auth

from posto_stream.errors import InputError
from posto_stream.ingest import inbox
from posto_stream.ingest.transport_options import MAX_FRAME_BYTES
from tests.servers import Relay, eventually, free_port
from tests.transports import (
    in_event_loop,
    numbered,
    outgoing,
    payloads,
    records,
    sink_at,
    source_at,
    statuses,
    take,
    verdict,
)

PAIRS = [("zmq+push", "zmq+pull"), ("zmq+pub", "zmq+sub")]


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def peer(port):
    context, sockets = zmq.asyncio.Context(), []

    def open_peer(kind):
        sockets.append(opened := context.socket(kind))
        (opened.connect if kind in (zmq.PUSH, zmq.SUB) else opened.bind)(f"tcp://127.0.0.1:{port}")
        return opened

    yield open_peer
    context.destroy(linger=0)


@in_event_loop
async def test_the_payload_is_the_last_frame_or_follows_the_topic(peer, port):
    publisher = peer(zmq.XPUB)
    async with source_at(f"zmq+sub://127.0.0.1:{port}/fleet") as source:
        await publisher.recv()
        for frames in ([b"other", b"0"], [b"fleet/a", b"header", b"1"], [b"fleet/b t=2: [[0, 1]]"]):
            await publisher.send_multipart(frames)
        received = [(d.topic, d.payload, d.stream) for d in await take(source, 2)]
    assert received == [("fleet/a", b"1", ""), ("fleet/b", b"t=2: [[0, 1]]", "")]


@in_event_loop
async def test_events_are_published_under_their_stream_and_type(peer, port):
    async with sink_at(f"zmq+pub://localhost:{port}/posto") as sink:
        subscriber = peer(zmq.SUB)
        subscriber.subscribe(b"posto/a%2Fb/")
        batch = outgoing(verdict("other"), verdict("a/b"))
        while not await subscriber.poll(50):
            await sink.send(batch)
        assert await subscriber.recv_multipart() == [b"posto/a%2Fb/verdict", batch[1].payload]


@pytest.mark.parametrize(("sender", "receiver"), PAIRS)
@in_event_loop
async def test_a_vehicle_waits_for_its_peer_and_yields_to_push_back(port, sender, receiver, monkeypatch):
    monkeypatch.setattr(inbox, "CAPACITY_BYTES", 100_000)
    sent = numbered(8000, width=4000)  # more than the sockets' buffers hold

    async def vehicle():
        async with sink_at(f"{sender}://127.0.0.1:{port}", verbatim_topic=True) as sink:
            await sink.send(records(sent))

    sending = asyncio.create_task(vehicle())
    await asyncio.sleep(0.1)
    async with source_at(f"{receiver}://127.0.0.1:{port}", zeromq={"heartbeat_seconds": 60}) as source:
        first = await payloads(source, 1)
        await asyncio.sleep(0.3)
        assert not sending.done()
        assert first + await payloads(source, len(sent) - len(first)) == sent
    await sending


@in_event_loop
async def test_push_back_for_longer_than_the_heartbeat_loses_nothing(port, monkeypatch):
    monkeypatch.setattr(inbox, "CAPACITY_BYTES", 100_000)
    sent, options = numbered(5000, width=4000), {"heartbeat_seconds": 0.05}
    async with (
        source_at(f"zmq+pull://127.0.0.1:{port}", zeromq=options) as source,
        sink_at(f"zmq+push://127.0.0.1:{port}", zeromq=options) as sink,
    ):
        sending = asyncio.create_task(sink.send(records(sent)))
        await asyncio.sleep(1)
        assert await payloads(source, len(sent)) == sent
        await sending


@in_event_loop
async def test_a_flood_from_one_peer_does_not_queue_before_another(peer, port):
    async with source_at(f"zmq+pull://127.0.0.1:{port}") as source:
        flooding, quiet = peer(zmq.PUSH), peer(zmq.PUSH)
        for payload in numbered(900):
            await flooding.send(payload)
        await asyncio.sleep(0.2)
        await quiet.send(b"alarm")
        await asyncio.sleep(0.5)
        assert (await payloads(source, 901)).index(b"alarm") < 100


@pytest.mark.parametrize(("kind", "scheme"), [(zmq.PUSH, "zmq+pull"), (zmq.PUB, "zmq+sub")])
@in_event_loop
async def test_an_oversized_message_does_not_silence_the_socket(peer, port, kind, scheme):
    async def repeat_until_received(payload):
        receiving = asyncio.create_task(source.receive())
        while not receiving.done() or payload not in (got := [each.payload for each in receiving.result()]):
            if receiving.done():
                assert set(got) == {b"before"}
                receiving = asyncio.create_task(source.receive())
            await sender.send(payload)
            await asyncio.sleep(0.05)

    async with source_at(f"{scheme}://127.0.0.1:{port}") as source:
        sender = peer(kind)
        await repeat_until_received(b"before")
        await sender.send(bytes(MAX_FRAME_BYTES + 1))
        await repeat_until_received(b"after")
        assert source.ready


@pytest.mark.parametrize(("sender", "receiver"), PAIRS)
@in_event_loop
async def test_heartbeats_replace_a_connection_that_goes_dead(port, sender, receiver):
    options = {"heartbeat_seconds": 0.2, "push_pull_heartbeats": True}
    with Relay(port) as relay:
        sink_port, source_port = (relay.port, port) if sender == "zmq+push" else (port, relay.port)
        async with (
            sink_at(f"{sender}://127.0.0.1:{sink_port}", zeromq=options) as sink,
            source_at(f"{receiver}://127.0.0.1:{source_port}", zeromq=options) as source,
        ):
            connecting = sink if sender == "zmq+push" else source
            await eventually(lambda: "connected" in statuses(connecting))
            relay.abandon()
            await eventually(lambda: statuses(connecting)[-3:] == ["connected", "disconnected", "connected"])
            receiving = asyncio.create_task(payloads(source, 1))
            while not receiving.done():
                await sink.send(records([b"again"]))
                await asyncio.sleep(0.05)
            assert set(receiving.result()) == {b"again"}


@pytest.mark.parametrize(("sender", "receiver"), PAIRS)
@in_event_loop
async def test_curve_admits_only_allowed_keys(tmp_path, port, sender, receiver):
    files = {
        name: zmq.auth.create_certificates(tmp_path, name)[1] for name in ("server", "known", "stranger")
    }
    keys = {name: zmq.auth.load_certificate(path)[0].decode() for name, path in files.items()}
    ends = {
        sender: lambda options: sink_at(f"{sender}://127.0.0.1:{port}", zeromq=options, verbatim_topic=True),
        receiver: lambda options: source_at(f"{receiver}://127.0.0.1:{port}", zeromq=options),
    }
    bind, connect = (ends[receiver], ends[sender]) if sender == "zmq+push" else (ends[sender], ends[receiver])
    async with bind({"secret_key_file": files["server"], "allowed_keys": [keys["known"]]}) as server:
        for options in ({"secret_key_file": files["stranger"], "server_key": keys["server"]}, {}):
            async with connect(options) as client:
                await eventually(lambda: client.reports)
                assert statuses(client) == ["disconnected"]
        assert statuses(server) == ["peer_refused"]
        async with connect({"secret_key_file": files["known"], "server_key": keys["server"]}) as client:
            sink, source = (client, server) if sender == "zmq+push" else (server, client)
            await sink.send(records([b"secret"]))
            assert await payloads(source, 1) == [b"secret"]


@in_event_loop
async def test_closing_does_not_wait_for_a_peer_that_never_reads(peer, port):
    peer(zmq.PULL)
    async with sink_at(f"zmq+push://127.0.0.1:{port}", verbatim_topic=True) as sink:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sink.send(records(numbered(1, width=20_000) * 10_000)), 0.5)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@in_event_loop
async def test_a_port_that_is_taken_is_an_input_error(port):
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(InputError, match=f"{port}: Address already"),
    ):
        async with source_at(f"zmq+pull://127.0.0.1:{port}"):
            pass
