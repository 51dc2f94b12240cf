import copy
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posto_stream import InputError, load_model
from posto_stream.model.codegen import generate
from posto_stream.model.loading import MAX_FILE_BYTES, model_from_dict
from posto_stream.model.model import Distribution
from posto_stream.model.program import Program

CONFIGS = Path(__file__).parents[2] / "configs"

SMALL = {
    "state_vars": ["speed"],
    "ranges": {"gust": [-1, 1]},
    "equations": {"speed'": "speed + gust"},
    "safety_constraints": [["speed", ">=", 9]],
}
FULL = {
    "state_vars": ["speed", "gear"],
    "constants": {"limit": 9},
    "ranges": {"gust": [-1, 1]},
    "noise": {
        "a": {"uniform": {"low": 0, "high": 1}},
        "b": {"normal": {"mean": 1, "sd": 2}},
        "c": {"student_t": {"df": 3, "scale": 2}},
        "d": {"exponential": {"rate": 4}},
        "f": {"choice": {"values": [2, 1, 3], "weights": [3, 1, 0]}},
    },
    "parameters": {"drag": [0, 1]},
    "inputs": {"throttle": 0},
    "definitions": {"fast": "twice > limit", "twice": "2*speed"},
    "initial": {"gear": 1},
    "integers": ["gear"],
    "equations": {"speed'": "drag*speed + throttle + gust + a + b + c + d + f", "gear'": "gear"},
    "step_seconds": 0.1,
    "safety_constraints": [{"state": "speed", "op": "ge", "const": 9}, {"unsafe": "fast"}],
    "properties": {"calms": "G(fast -> F[0,2s] not fast)"},
}
CHAIN = {
    "state_vars": ["queue", "served"],
    "transitions": [{"guard": "queue < 5", "rate": 2, "update": {"queue'": "queue + 1", "served'": 0}}],
}


@pytest.fixture
def load(tmp_path):
    def written_and_loaded(content, **options):
        path = tmp_path / "model.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return load_model(path, **options)

    return written_and_loaded


@pytest.fixture
def refusal(load, tmp_path):
    """What the message says after the file's name."""

    def message(content):
        with pytest.raises(InputError) as caught:
            load(content)
        file, _, rest = str(caught.value).partition(": ")
        assert file == str(tmp_path / "model.json")
        return rest

    return message


def texts(model):
    return [constraint.text for constraint in model.constraints]


def assert_all_load(paths):
    files = {path: json.loads(path.read_text()) for path in paths}
    models = {path: data for path, data in files.items() if {"equations", "transitions"} & data.keys()}
    assert len(models) >= 3
    for path, data in models.items():
        model = load_model(path)
        assert list(model.states) == data["state_vars"]
        assert len(model.constraints) == len(data.get("safety_constraints", []))


def test_postos_models_and_the_reference_cases_load(shared):
    assert_all_load((shared / "posto").glob("*.json"))
    assert_all_load((shared / "cases").rglob("*.json"))


def test_our_own_models_load():
    assert_all_load(CONFIGS.glob("*.json"))


def test_every_key_arrives(load):
    model = load(FULL)
    assert model.noise == {
        "gust": Distribution("uniform", (-1, 1)),
        "a": Distribution("uniform", (0, 1)),
        "b": Distribution("normal", (1, 2)),
        "c": Distribution("student_t", (3, 0, 2)),
        "d": Distribution("exponential", (0.25,)),
        "f": Distribution("choice", (1, 2), (0.25, 0.75)),
    }
    assert (model.parameters, model.inputs) == ({"drag": (0, 1)}, {"throttle": 0})
    assert (model.initial, model.integers, model.step_seconds) == ({"gear": (1, 1)}, {"gear"}, 0.1)
    assert model.signals == ("speed", "gear", "twice", "fast")
    assert (texts(model), list(model.properties)) == (["speed >= 9", "fast"], ["calms"])


def test_a_range_that_names_a_state_is_ignored_as_in_posto(load):
    assert list(load(SMALL | {"ranges": {"speed": [0, 1], "gust": [0, 1]}}).noise) == ["gust"]


@pytest.mark.parametrize(
    "entry",
    [
        {"state": "speed", "op": "ge", "const": 0},
        {"state_idx": 0, "inequal": ">=", "value": 0.0},
        {"state": "0", "op": " GE ", "const": "0"},
        [0, "ge", 0],
        {"unsafe": "speed >= 0"},
        "speed >= 0",
    ],
)
def test_each_spelling_of_a_constraint(load, entry):
    assert texts(load(SMALL | {"safety_constraints": [entry]})) == ["speed >= 0"]


@pytest.mark.parametrize(
    "given",
    [
        "gear > 4", "[['gear', 'gt', 4]]", '[{"state": 1, "op": ">", "const": 4}]', "(1, 'gt', 4)",
        [("gear", ">", 4)], {"unsafe": "gear > 4"},
    ],
)  # fmt: skip
def test_given_constraints_replace_the_models(load, given):
    assert texts(load(FULL, constraints=given)) == ["gear > 4"]


def test_a_constraints_file_counts_in_its_own_order_and_drops_nothing(load, tmp_path):
    path = tmp_path / "limits (new).json"
    content = {"state_vars": ["gear", "speed"], "safety_constraints": [[0, "gt", 4]]}
    path.write_text(json.dumps(content))
    assert texts(load(FULL, constraints=str(path))) == ["gear > 4"]
    for wrong, cause in [
        (content | {"properties": {"slow": "G(speed < 1)"}}, "properties.slow: properties are read only"),
        ({"safety_constraint": [[0, "gt", 4]]}, "did you mean 'safety_constraints'"),
        ([], "there are no safety_constraints"),
    ]:
        path.write_text(json.dumps(wrong))
        with pytest.raises(InputError, match=cause):
            load(FULL, constraints=path)


def test_constants_and_states_from_the_caller_must_be_the_models(load):
    assert load(FULL, constants={"limit": 3}, states="speed, gear").constants == {"limit": 3}
    with pytest.raises(InputError, match="no constant 'limt'; did you mean 'limit'"):
        load(FULL, constants={"limt": 3})
    with pytest.raises(InputError, match="its states are speed,gear, not gear,speed"):
        load(FULL, states="gear,speed")
    with pytest.raises(InputError, match="only a JSON model has constants"):
        load_model(CONFIGS / "mountain-car.h5", states="p,v", constants={"limit": 3})


MALFORMED = [
    ({"state_vars": []}, "state_vars: name at least one state"),
    ({"state_vars": "speed"}, "state_vars: expected a list, found 'speed'"),
    ({"state_vars": ["speed", "height"]}, "equations: height' is missing"),
    ({"state_vars": ["speed", "top speed"]}, "'top speed' is not a name"),
    ({"constants": {"speed": 1}}, "the name 'speed' is declared twice"),
    ({"constants": {"if": 1}}, "the name 'if' is reserved"),
    ({"constants": {"a": 1, "dt": "0.1", "b": "x"}}, "constants.dt: expected a number, found '0.1'"),
    ({"constants": {"dt": float("nan")}}, "constants.dt: nan is not a finite number"),
    ({"equations": {}}, 'give either "equations" or "transitions"'),
    ({"equations": {"sped'": "1"}}, "equations: unknown name 'sped'; did you mean 'speed'?"),
    ({"equations": {"speed'": "1", "speed": "2"}}, "equations: speed has two equations"),
    ({"equations": {"speed'": "speed + gus"}}, "equations.speed': column 9: unknown name 'gus'; did you"),
    ({"ranges": {"gust": [1, -1]}}, "ranges.gust: [1.0, -1.0] is not a range from low to high"),
    ({"ranges": {"gust": [1]}}, "ranges.gust: expected a list of length 2, found [1]"),
    ({"noise": {"gust": {"normal": [0, 1]}}}, "noise.gust: this name is also in ranges"),
    ({"noise": {"n": {}}}, "noise.n: give exactly one of uniform, normal"),
    ({"noise": {"n": {"normal": {"mean": 0}}}}, "noise.n.normal: the key 'sd' is missing"),
    ({"noise": {"n": {"normal": [0, -1]}}}, "noise.n: sd must be 0 or more, not -1"),
    ({"noise": {"n": {"exponential": {"mean": 1, "rate": 1}}}}, "noise.n: give an exponential either"),
    ({"noise": {"n": {"choice": {"values": [1], "weights": [1, 2]}}}}, "noise.n: a choice needs"),
    ({"initial": {"sped": 0}}, "initial: unknown name 'sped'; did you mean 'speed'?"),
    ({"initial": {"speed": [0.2, 0.8]}, "integers": ["speed"]}, "initial.speed: [0.2, 0.8] holds no whole"),
    ({"integers": ["gust"]}, "integers: unknown name 'gust'"),
    ({"definitions": {"a": "b", "b": "a"}}, "definitions: they depend on each other: a -> b -> a"),
    ({"networks": {"pilot": "absent.h5"}}, "networks.pilot: there is no file"),
    ({"step_seconds": 0}, "step_seconds: must be above 0"),
    ({"properties": {"slow": "G(sped < 1)"}}, "properties.slow: column 3: unknown name 'sped'"),
    ({"properties": {"a\x1b[2J": "G(speed < 1)"}}, "properties: a name has 1 to 100 printable characters"),
    ({"\ud800": 1}, "the key '\\ud800' is not valid Unicode"),
    ({"a - at `$[0]": 1}, "unknown key 'a - at `$[0]'"),
]
MALFORMED_CONSTRAINTS = [
    (["speed", "=>", 1], "unknown operator '=>'"),
    (["sped", "ge", 1], "unknown state 'sped'; did you mean 'speed'?"),
    ([1, "ge", 1], "there is no state 1"),
    ([-1, "ge", 1], "there is no state -1"),
    (["9" * 5000, "ge", 1], "unknown state '999"),
    (["speed", "ge", "1) and (0"], "column 2: expected an operator"),
    ({"state": "speed", "op": "ge"}, 'give either "unsafe", or one each of'),
    ({"state": "speed", "op": "ge", "const": 1, "value": 2}, 'give either "unsafe", or one each of'),
    ({"unsafe": "speed > 1", "const": 2}, 'give either "unsafe", or one each of'),
    ({"unsafe": "speed - 1"}, "'speed - 1' is not a condition"),
    ({"unsafe": "twice"}, "'twice' is not a condition"),
    (
        {"unsafe": "speed + gust > 1"},
        "a constraint is about the state, so it cannot read the noise in 'gust'",
    ),
]


@pytest.mark.parametrize(("change", "message"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_model_gets_its_file_key_and_cause(refusal, change, message):
    assert refusal(SMALL | change).startswith(message)


@pytest.mark.parametrize(("entry", "cause"), MALFORMED_CONSTRAINTS, ids=range(len(MALFORMED_CONSTRAINTS)))
def test_a_malformed_constraint_is_never_skipped(refusal, entry, cause):
    content = SMALL | {"definitions": {"twice": "2*speed"}, "safety_constraints": ["speed > 9", entry]}
    assert refusal(content).startswith(f"safety_constraints[1]: {cause}")


def test_a_chain_has_no_noise_and_no_rate_that_changes_between_jumps(refusal):
    assert "no noise but its jumps" in refusal(CHAIN | {"ranges": {"w": [0, 1]}})
    timed = {"definitions": {"late": "t > 3"}, "transitions": [{"rate": "1 + late", "update": {}}]}
    assert refusal(CHAIN | timed).startswith("transitions[0]: a guard or rate cannot depend on t")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "the file is empty"),
        (b'{"state_vars": [', "the file ends before its JSON does"),
        (b'{\n// speed\n"state_vars": []}', "line 2, column 1: JSON has no comments"),
        (b'{"state_vars": ["x", ]}', "JSON allows no comma before a closing bracket"),
        ("{“state_vars”: []}".encode(), "double quotes, at '“state_vars"),
        (b"[1]", "expected keys with values, found [1]"),
        (b"\x89HDF\r\n\x1a\n", "not UTF-8 text"),
        (
            b'{"safety_constraints": [], "safety_constraints": [1]}',
            "the key 'safety_constraints' stands twice",
        ),
        (b'{"safety_constraints": [{"op": "ge", "op": "le"}]}', "'op' stands twice, with 'ge' and with 'le'"),
    ],
)
def test_a_file_that_is_no_model(refusal, content, message):
    assert message in refusal(content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(load, encoding):
    saved = json.dumps(FULL, indent="\t").replace("\n", "\r\n").encode(encoding)
    assert load(saved).fingerprint == load(FULL).fingerprint


def places(value, path=()):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key)
        if isinstance(inner, dict | list):
            yield from places(inner, (*path, key))


def holder(data, path):
    return holder(data[path[0]], path[1:]) if len(path) > 1 else data


@pytest.mark.parametrize("original", [FULL, CHAIN], ids=["equations", "chain"])
def test_a_misspelled_key_at_any_depth_is_an_error_that_suggests_the_right_one(refusal, original):
    # Renaming a declaration breaks its uses instead, and a property's name is free.
    declaring = ("constants", "ranges", "noise", "parameters", "inputs", "definitions", "properties")
    paths = [
        p for p in places(original) if isinstance(p[-1], str) and not (len(p) == 2 and p[0] in declaring)
    ]
    for path in paths:
        data, key = copy.deepcopy(original), path[-1]
        holder(data, path)[key[0] + key] = holder(data, path).pop(key)
        message = refusal(data)
        assert message.endswith(f"did you mean {key.rstrip(chr(39))!r}?"), message
        assert len(path) == 1 or message.startswith(path[0])


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("speed"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=500)
@given(st.sampled_from([(data, path) for data in (FULL, CHAIN) for path in places(data)]), json_values)
def test_any_value_at_any_place_gives_a_model_or_an_input_error(place, value):
    data, path = copy.deepcopy(place[0]), place[1]
    holder(data, path)[path[-1]] = value
    before = repr(data)
    try:
        model = model_from_dict(data)
    except InputError as error:
        assert all(line.isprintable() for line in str(error).split("\n"))
    else:
        assert len(model.constraints) == len(data.get("safety_constraints", []))
        compile(generate(Program(model, []), 8, {}).text, "kernel", "exec")
    assert repr(data) == before


def test_nothing_that_a_user_wrote_reaches_the_generated_code():
    def source(state, constant, noise, definition):
        data = {
            "name": "'''; raise SystemExit",
            "state_vars": [state],
            "constants": {constant: 2},
            "ranges": {noise: [0, 1]},
            "definitions": {definition: f"sin({state}) > {constant}"},
            "equations": {state: f"{state} + {noise}*{definition}"},
            "safety_constraints": [definition, f"{state} < 0"],
        }
        return generate(Program(model_from_dict(data), []), 8, {}).text

    plain = source("a", "b", "c", "d")
    assert source("__import__", "exec", "np", "lambda") == plain
    assert "SystemExit" not in plain


def test_inline_constraints_are_not_run(load, tmp_path):
    call = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for text in (call, f"[{call}]"):
        with pytest.raises(InputError):
            load(SMALL, constraints=text)
    assert not (tmp_path / "ran").exists()


def test_stated_limits(refusal):
    assert "at most 1,000,000 bytes" in refusal(b" " * MAX_FILE_BYTES + b"{}")
    assert refusal(b"[" * 200_000) in (
        "nested too deeply",
        "line 1, column 200001: the file ends before its JSON does",
    )
    assert "more than 1,000 names" in refusal(SMALL | {"constants": {f"c{i}": 0 for i in range(1000)}})
    sums = {f"d{i}": "+".join(["speed"] * 101) for i in range(900)}
    assert (
        refusal(SMALL | {"definitions": sums})
        == "definitions.d200: the model has more than 20,000 operations"
    )
    many = refusal(SMALL | {"safety_constraints": ["1 < 2 < 3 < 4 < 5 < speed"] * 30_000})
    assert many == "safety_constraints[2222]: the model has more than 20,000 operations"


def test_long_chains_of_definitions_never_overflow_the_stack(load, refusal):
    def chained(first, link, length):
        definitions = {"d0": first} | {f"d{i + 1}": link.format(f"d{i}") for i in range(length)}
        return SMALL | {"definitions": definitions, "safety_constraints": [f"not d{length}"]}

    length = 990
    assert Program(load(chained("speed", "{} + 1", length)), []).look
    assert Program(load(chained("speed > 0", "not {}", 99)), []).look
    assert "conditions are nested more than 200 deep" in refusal(chained("speed > 0", "not {}", length))


def test_the_fingerprint_follows_the_meaning(load):
    fingerprint = load(FULL).fingerprint
    respelled = {"name": "other", "equations": {"gear": "(gear)", "speed": FULL["equations"]["speed'"]}}
    assert load(dict(reversed((FULL | respelled).items()))).fingerprint == fingerprint
    reordered = copy.deepcopy(CHAIN)
    reordered["transitions"][0]["update"] = dict(reversed(CHAIN["transitions"][0]["update"].items()))
    assert load(reordered).fingerprint == load(CHAIN).fingerprint
    for path in places(FULL):
        data = copy.deepcopy(FULL)
        if isinstance(holder(data, path)[path[-1]], int | float) and path[-2:] != ("values", 2):
            holder(data, path)[path[-1]] += 1 if path[0] == "initial" else 0.125
            assert load(data).fingerprint != fingerprint, path
    assert load(FULL | {"properties": {"calms": "G(fast -> F[0,2] not fast)"}}).fingerprint != fingerprint
