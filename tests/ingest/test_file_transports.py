import asyncio
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from posto_stream.errors import InputError
from posto_stream.ingest import file_source
from tests.servers import eventually
from tests.transports import in_event_loop, numbered, payloads, records, sink_at, source_at, statuses


async def read_all(path):
    lines = []
    async with source_at(path) as source:
        while batch := await source.receive():
            lines += [(delivery.line, delivery.payload) for delivery in batch]
    return lines


@given(st.text("ab \r\n", max_size=30), st.integers(1, 5), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_lines_are_those_of_pythons_reader_wherever_a_chunk_ends(tmp_path_factory, text, chunk, encoding):
    path = tmp_path_factory.getbasetemp() / "lines"
    path.write_bytes(text.encode(encoding))
    with path.open(encoding="utf-8-sig") as file, pytest.MonkeyPatch.context() as patch:
        expected = [
            (number, line.rstrip("\n").encode()) for number, line in enumerate(file, 1) if line.strip()
        ]
        patch.setattr(file_source, "_CHUNK_BYTES", chunk)
        assert asyncio.run(read_all(path)) == expected


def test_an_endless_line_is_cut_and_the_next_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "MAX_FRAME_BYTES", 100_000)
    (tmp_path / "log").write_bytes(b"x" * 2_000_000 + b"\ngood")
    (_, cut), good = asyncio.run(read_all(tmp_path / "log"))
    assert 100_000 < len(cut) < 300_000
    assert good == (2, b"good")


@in_event_loop
async def test_a_full_pipe_holds_up_only_its_sink(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    sent = numbered(5000, width=100)
    async with sink_at(pipe) as sink:
        sending = asyncio.create_task(sink.send(records(sent)))
        async with source_at(pipe) as source:
            first = await payloads(source, 1)
            await asyncio.sleep(0.05)
            assert not sending.done()
            assert first + await payloads(source, len(sent) - len(first)) == sent
        with pytest.raises(BrokenPipeError):
            await sink.send(records(sent))


@in_event_loop
async def test_events_are_appended_and_a_recording_replaces(tmp_path, capfd):
    path = tmp_path / "out"
    for verbatim, expected in [(False, b"0\n"), (False, b"0\n0\n"), (True, b"0\n")]:
        async with sink_at(path, verbatim_topic=verbatim) as sink:
            await sink.send(records([b"0"]))
            assert path.read_bytes() == expected
    async with sink_at("-") as sink:
        await sink.send(records(numbered(2)))
    assert capfd.readouterr().out == "0\n1\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@in_event_loop
async def test_a_full_disk_is_reported_and_waited_for():
    async with sink_at("/dev/full") as sink:
        sending = asyncio.create_task(sink.send(records([b"0"])))
        await eventually(lambda: sink.reports)
        assert statuses(sink) == ["disconnected"]
        assert "No space left" in sink.reports[0].detail
        assert sending.cancel()


@pytest.mark.parametrize("end_at", [source_at, sink_at])
@pytest.mark.parametrize(("name", "message"), [("absent/log", "No such file"), ("", "folder|directory")])
@in_event_loop
async def test_a_bad_path_is_an_input_error(tmp_path, end_at, name, message):
    with pytest.raises(InputError, match=message):
        async with end_at(tmp_path / name):
            pass
