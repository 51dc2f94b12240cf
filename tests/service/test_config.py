import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from posto_stream import InputError
from posto_stream.service.config import load_config, parse_address
from posto_stream.service.store import file_name


def config_from(folder, text):
    (folder / "run.toml").write_text(text)
    return load_config(folder / "run.toml")


def test_paths_are_relative_to_the_file_and_flags_win(tmp_path):
    text = (
        'model = "m.json"\nsources = ["in.lg", "-", "mqtt://h/x"]\nseed = 4\n[monitor]\ncritical_risk = 0.5'
    )
    config = config_from(tmp_path, text)
    assert (config.model, config.sources) == (f"{tmp_path}/m.json", [f"{tmp_path}/in.lg", "-", "mqtt://h/x"])
    flagged = config.overridden(seed=0, sources=[], model=None, confidence=0.9)
    assert (flagged.seed, flagged.sources, flagged.model) == (0, config.sources, config.model)
    assert (flagged.monitor.confidence, flagged.monitor.critical_risk) == (0.9, 0.5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('source = ["-"]', "did you mean 'sources'"),
        ("[limits]\nstream = 3", "limits: unknown key 'stream'; did you mean 'streams'"),
        ('[[streams]]\nmatch = "a"\nconstant = {a = 1}', r"streams\[0\]: .*did you mean 'constants'"),
        ("[monitor]\nconfidence = 99", "between 0 and 1"),
        ("stale_after = nan", "stale_after"),
        ("\nmodel = jet.json", "line 2"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_mistake_names_the_file_and_the_place(tmp_path, text, words):
    with pytest.raises(InputError, match=rf"run\.toml: .*{words}"):
        config_from(tmp_path, text)


@given(st.text(max_size=20) | st.from_regex(r"\[?[a-f:.\d]*\]?:?\d{0,7}", fullmatch=True))
def test_an_address_is_a_host_and_a_valid_port_or_an_input_error(text):
    try:
        host, port = parse_address(text, "metrics")
    except InputError as error:
        assert "HOST:PORT" in str(error)
    else:
        assert host and 0 < port < 65536 and text.endswith(str(port))


@given(st.text(max_size=200))
def test_any_stream_name_makes_one_plain_file_name(name):
    made = file_name(name)
    assert len(made) < 100 and made.isascii() and made.isprintable() and not set(made) & set("/\\.: ")
    assert name == name.swapcase() or made.lower() != file_name(name.swapcase()).lower()


@pytest.mark.parametrize(("kind", "key"), [("model", "equations"), ("config", "stale_after")])
def test_schemas_list_the_keys_and_allow_no_others(cli, kind, key):
    schema = json.loads(cli("schema", kind).out)
    top = schema["$defs"][schema["$ref"].rpartition("/")[2]]
    assert key in top["properties"] and top["additionalProperties"] is False
