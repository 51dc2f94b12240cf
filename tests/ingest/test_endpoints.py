from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from posto_stream.errors import InputError
from posto_stream.ingest.endpoints import SOURCE_SCHEMES, parse_endpoint
from posto_stream.ingest.sources import open_source
from posto_stream.ingest.topics import filter_pattern, matched_stream, topic_level
from posto_stream.ingest.transport_options import TransportOptions
from posto_stream.publish.sinks import open_sink
from posto_stream.schemas import convert


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("mqtt://broker/fleet/#", ("mqtt", "broker", 1883, "fleet/#", None)),
        ("MQTTS://ann@broker/a b/+", ("mqtts", "broker", 8883, "a b/+", "ann")),
        ("mqtt://broker:1884/mail@depot", ("mqtt", "broker", 1884, "mail@depot", None)),
        ("zmq+sub://[::1]:5556/topic", ("zmq+sub", "::1", 5556, "topic", None)),
        ("zmq+pull://:5555", ("zmq+pull", "127.0.0.1", 5555, "", None)),
    ],
)
def test_urls(url, parts):
    assert parse_endpoint(url, SOURCE_SCHEMES)[1:] == parts


@pytest.mark.parametrize(
    ("opener", "url", "options", "message"),
    [
        (open_source, "mqt://host/in", {}, "did you mean 'mqtt'"),
        (open_source, "zmq+push://host:1", {}, "did you mean 'zmq+pull'"),
        (open_sink, "zmq+sub://host:1", {}, "did you mean 'zmq+pub'"),
        (open_sink, "127.0.0.1:5555", {}, "must begin with one of mqtt://"),
        (open_sink, "mqtt:host", {}, "must begin with one of mqtt://"),
        (open_source, "drive.CSV", {}, "posto-stream replay"),
        (open_source, "zmq+pull://host", {}, "a port is needed"),
        (open_source, "zmq+pull://host:99999", {}, "bad host or port"),
        (open_source, "zmq+pull://host:1/topic", {}, "no topics"),
        (open_source, "mqtt://host", {}, "a topic is needed"),
        (open_source, "mqtt://host/a+/b", {}, "whole level"),
        (open_source, "mqtt://host/#/b", {}, "whole last level"),
        (open_sink, "mqtt://host/posto/+", {}, "without wildcards"),
        (open_source, "mqtt://host/in", {"mqtt": {"password_file": "absent"}}, "absent: No such file"),
        (open_source, "mqtts://host/in", {"mqtt": {"ca_file": "absent"}}, "ca_file absent: No such file"),
        (open_source, "mqtts://host/in", {"mqtt": {"key_file": "key"}}, "needs mqtt.certificate_file"),
        (open_source, "mqtt://host/in", {"mqtt": {"ca_file": "ca.crt"}}, "use mqtts://"),
        (open_source, "zmq+pull://host:1", {"zeromq": {"secret_key_file": "key"}}, "and allowed_keys"),
        (open_sink, "zmq+push://host:1", {"zeromq": {"allowed_keys": ["a" * 40]}}, "and server_key"),
    ],
)
def test_mistakes_are_named_before_anything_is_opened(opener, url, options, message):
    with pytest.raises(InputError) as refusal:
        opener(url, convert(options, TransportOptions), print)
    assert str(refusal.value).startswith(url)
    assert message in str(refusal.value)


@pytest.mark.parametrize("url", ["mqtt://a:hunter2@h/in", "mqt://a:hunter2@h:x", "mqtt://a:hunter2/#@h/in"])
def test_a_password_in_a_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="POSTO_MQTT_PASSWORD") as refusal:
        parse_endpoint(url, SOURCE_SCHEMES)
    assert "hunter2" not in str(refusal.value)


@given(st.sampled_from(SOURCE_SCHEMES), st.text("ab1:/@[]#?%+. \n\0é℀", max_size=12))
def test_any_url_is_parsed_or_refused(scheme, rest):
    with suppress(InputError):
        assert 0 < parse_endpoint(f"{scheme}://{rest}", SOURCE_SCHEMES).port < 65536


@pytest.mark.parametrize(
    ("topic_filter", "topic", "stream"),
    [
        ("fleet/rover", "fleet/rover", ""),
        ("+/fleet/+/state", "north/fleet/7/state", "north/7"),
        ("fleet/#", "fleet/a/b", "a/b"),
        ("fleet/#", "fleet", ""),
        ("$share/monitors/fleet/+", "fleet/7", "7"),
    ],
)
def test_wildcards_name_the_stream(topic_filter, topic, stream):
    assert matched_stream(filter_pattern(topic_filter), topic) == stream


@given(st.text(min_size=1))
def test_any_name_becomes_one_level_that_decodes_to_it(name):
    level = topic_level(name)
    assert topic_matches_sub("posto/+/verdict", f"posto/{level}/verdict")
    assert level.isprintable() and not {"+", "#"} & set(level)
    assert unquote(level) == name


def test_files_are_found_beside_the_configuration():
    options = convert({"mqtt": {"ca_file": "ca.crt", "key_file": "/keys/key"}}, TransportOptions)
    mqtt = options.inside(Path("/etc/posto")).mqtt
    assert (mqtt.ca_file, mqtt.key_file, mqtt.password_file) == ("/etc/posto/ca.crt", "/keys/key", None)
