"""Each format, written by its own library, gives the same records."""

import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.writer import Writer as McapWriter
from pymavlink.dialects.v10 import common as mavlink1
from pymavlink.dialects.v20 import common as mavlink2
from pytest import approx
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from posto_stream.errors import InputError
from posto_stream.ingest.payloads import parse_record
from posto_stream.replay.recordings import read_records
from tests.ingest.senders import MODEL, mapping

EPOCH = 1772356502
VALUES = [1.5, -2.25, 1234.0, 0.5]
EXPECTED = [(10 * k, {"x": approx(value)}) for k, value in enumerate(VALUES)]
POINT = "geometry_msgs/msg/PointStamped"
ROS = "time.field = 'header.stamp'\nsignals.x = {field = 'point.x', topic = '/where'}"
TABLE = "time = {field = 'time', unit = 's'}\nsignals.x.field = 'height_m'"


def read(path, config):
    return [(record.t, record.state) for record in read_records(path, MODEL, mapping(config))]


def points(store):
    """On two topics, of which only one is wanted."""
    types = store.types
    for k, value in enumerate(VALUES):
        header = {"stamp": types["builtin_interfaces/msg/Time"](EPOCH + k, 0), "frame_id": ""}
        header |= {"seq": k} if "seq" in types["std_msgs/msg/Header"].__annotations__ else {}
        for topic, x in (("/where", value), ("/goal", 9.0)):
            point = types["geometry_msgs/msg/Point"](x, 0.0, 0.0)
            yield topic, (EPOCH + k) * 10**9, types[POINT](types["std_msgs/msg/Header"](**header), point)


def write_bag(writer, store, serialize):
    with writer:
        topics = {
            topic: writer.add_connection(topic, POINT, typestore=store) for topic in ("/where", "/goal")
        }
        for topic, at, message in points(store):
            writer.write(topics[topic], at, serialize(message, POINT))


@pytest.fixture
def ros1_bag(tmp_path):
    store = get_typestore(Stores.ROS1_NOETIC)
    write_bag(rosbag1.Writer(tmp_path / "run.bag"), store, store.serialize_ros1)
    return tmp_path / "run.bag"


def test_ros_1_bag(ros1_bag):
    assert read(ros1_bag, ROS) == EXPECTED


@pytest.mark.parametrize(("storage", "file"), [("SQLITE3", "run.db3"), ("MCAP", "run.mcap")])
def test_ros_2_bag_as_a_folder_and_as_its_file(tmp_path, storage, file):
    store = get_typestore(Stores.ROS2_HUMBLE)
    writer = rosbag2.Writer(tmp_path / "run", version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    write_bag(writer, store, store.serialize_cdr)
    assert read(tmp_path / "run", ROS) == read(tmp_path / "run" / file, ROS) == EXPECTED


def test_mcap_of_json_takes_the_time_of_logging(tmp_path):
    with open(tmp_path / "run.mcap", "wb") as file:
        writer = McapWriter(file)
        writer.start()
        channel = writer.register_channel("drone", "json", 0)
        for k, value in enumerate(VALUES):
            writer.add_message(channel, (EPOCH + k) * 10**9, json.dumps({"z": value}).encode(), 0)
        writer.finish()
    assert read(tmp_path / "run.mcap", "signals.x.field = 'z'") == EXPECTED


@pytest.mark.parametrize("dialect", [mavlink1, mavlink2])
def test_tlog_with_radio_noise_and_a_cut_end(tmp_path, dialect):
    link, data = dialect.MAVLink(None, srcSystem=1), b""
    for k, value in enumerate(VALUES):
        frame = link.global_position_int_encode(1000 * k, 0, 0, 0, round(value * 1000), 0, 0, 0, 0).pack(link)
        stamp = struct.pack(">Q", (EPOCH + k) * 10**6)
        data += stamp + frame + stamp + frame[:-3] + b"\xfe\xfd\x00" + stamp + frame[:11]
    (tmp_path / "flight.tlog").write_bytes(data)
    config = "time.field = 'time_boot_ms'\nsignals.x = {field = 'relative_alt', scale = 0.001}"
    assert read(tmp_path / "flight.tlog", config) == EXPECTED


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (ROS.replace("point.x", "pont.x"), r"no field 'pont\.x'.*Fields found: .*point\.x, point\.y"),
        (ROS.replace("/where", "/odom"), "no message on the topic '/odom'. Topics found: /where, /goal"),
        (ROS.replace(", topic = '/where'", ""), "is in both /where and /goal"),
    ],
)
def test_a_wrong_mapping_lists_what_is_there(ros1_bag, config, message):
    with pytest.raises(InputError, match=message):
        read(ros1_bag, config)


@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap", "a.tlog"])
def test_a_file_of_another_format_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"time,height\n" * 40)
    with pytest.raises(InputError, match=name):
        read(tmp_path / name, ROS)


def test_json_lines(tmp_path):
    lines = [json.dumps({"time": k, "height_m": value}) for k, value in enumerate(VALUES)]
    (tmp_path / "run.jsonl").write_text("\r\n\r\n".join([*lines, '{"battery": 80}']), encoding="utf-8-sig")
    assert read(tmp_path / "run.jsonl", TABLE) == EXPECTED


@given(
    delimiter=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    title=st.sampled_from(["", "Flight 12", "# exported 2026-03-01, by unit 7"]),
    header=st.sampled_from([("time", "height_m"), ("Time", "Height M"), (" TIME", "HEIGHT_M ")]),
    decimal_comma=st.booleans(),
    quoted=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_tables_as_people_save_them(
    tmp_path_factory, delimiter, line_end, title, header, decimal_comma, quoted, encoding
):
    rows = [
        header,
        *((str(k), str(value).replace(".", ",."[not decimal_comma])) for k, value in enumerate(VALUES)),
    ]
    lines = [delimiter.join(f'"{cell}"' if quoted or "," in cell else cell for cell in row) for row in rows]
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes(line_end.join([title, *lines, delimiter]).encode(encoding))
    assert read(path, TABLE) == EXPECTED


def test_empty_and_nan_cells_are_unobserved(tmp_path):
    (tmp_path / "a.csv").write_text("t,x,v\n0,1,2\n1,,3\n2,4,NaN\n3,,\n")
    assert read(tmp_path / "a.csv", "") == [(0, {"x": 1, "v": 2}), (1, {"v": 3}), (2, {"x": 4})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,height\n0,1\n", "no field 'height_m'.*Fields found: time, height"),
        ("time,height_m\n0,1\n1,high\n", "line 3: height_m: 'high' is not a number"),
        ("time,height_m\n0,1,5\n", "line 2: the row has 3 cells"),
        ('time,height_m\n0,"1,234"\n', "line 2: height_m: '1,234'"),
        ("time,height_m\n01/03/2026 09:15:02,1\n", "line 2: time: .* the day or the month"),
        ("time,height_m,height_m\n0,1,2\n", "2 columns are named 'height_m'"),
    ],
)
def test_a_bad_table_says_where(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", TABLE)


def test_a_table_is_read_as_a_stream_with_progress(tmp_path):
    (tmp_path / "a.csv").write_text("time,height_m\n" + "".join(f"{k},1.000000001\n" for k in range(5000)))
    shares = []
    records = read_records(tmp_path / "a.csv", MODEL, mapping(TABLE), shares.append)
    assert next(record for record in records if record.t == 10_000)
    assert 0 < shares[-1] < 0.5
    assert len(list(records)) == 3999 and shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize("cell", ["1,234.5", "1.234,5", "1\xa0234,5", "1 234.5"])
def test_a_row_of_units_and_grouped_digits(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"time;height_m\ns;m/s2\n0;{cell}\n", encoding="utf-8")
    assert read(tmp_path / "a.csv", TABLE) == [(0, {"x": 1234.5})]


@pytest.mark.parametrize(
    ("text", "message"),
    [("[\n{},\n{}]", "one JSON array"), ("{}\r{}\r", "CR alone"), ("", "no rows or messages")],
)
def test_what_is_not_json_lines_is_named(tmp_path, text, message):
    (tmp_path / "a.json").write_bytes(text.encode())
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.json", TABLE)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_read_in_a_table_and_named_elsewhere(tmp_path, encoding):
    rows = "".join(f"{k}\t{value}\r\n" for k, value in enumerate(VALUES))
    (tmp_path / "run.csv").write_bytes(f"time\theight_m\r\n{rows}".encode(encoding))
    assert read(tmp_path / "run.csv", TABLE) == EXPECTED
    line = '{"t": 0, "state": {"x": 1}}\r\n'.encode(encoding)
    (tmp_path / "run.jsonl").write_bytes(line)
    with pytest.raises(InputError, match=r"run\.jsonl: .*UTF-16"):
        read(tmp_path / "run.jsonl", "")
    with pytest.raises(InputError, match="UTF-16"):
        parse_record(line)


@pytest.mark.parametrize(("name", "count"), [("run.csv", 3), ("run.csv", 500), ("run.jsonl", 500)])
@pytest.mark.parametrize("stamp", [lambda k: k, lambda k: f"2026-03-01T09:{k // 60:02}:{k % 60:02}Z"])
def test_a_recording_that_runs_newest_first_is_turned_round(tmp_path, name, count, stamp):
    rows = [(stamp(k), k / 2) for k in reversed(range(count))]
    lines = (
        ["time,height_m", *(f"{time},{x}" for time, x in rows)]
        if name == "run.csv"
        else [json.dumps({"time": time, "height_m": x}) for time, x in rows]
    )
    (tmp_path / name).write_text("\n".join(lines))
    assert read(tmp_path / name, TABLE) == [(10 * k, {"x": approx(k / 2)}) for k in range(count)]


def test_vehicles_with_clocks_of_their_own_are_not_newest_first(tmp_path):
    rows = [f"v{vehicle},{100 - vehicle + k},{k}" for k in range(2) for vehicle in range(50)]
    (tmp_path / "run.csv").write_text("\n".join(["stream,time,height_m", *rows]))
    assert [t for t, _ in read(tmp_path / "run.csv", TABLE)] == [0] * 50 + [10] * 50
