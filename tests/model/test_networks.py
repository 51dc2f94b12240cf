"""Networks without TensorFlow: files are written here as Keras 2 lays them out."""

import json
import pickle
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from posto_stream.analysis.precise import Arithmetic
from posto_stream.errors import InputError
from posto_stream.model.dense import pack, run_dense, scratch_rows
from posto_stream.model.layers import ACTIVATIONS, Layer
from posto_stream.model.model import Model
from posto_stream.model.networks import Network, load_network

CONTROLLER = Path(__file__).parents[2] / "configs/mountain-car.h5"
WEIGHTS, BIAS = np.array([[1.0, -2.0], [0.5, 0.25]]), np.array([0.1, -0.1])


def keras_2_file(path, kind="Dense", weights=WEIGHTS, **settings):
    config = {"name": "one", "batch_input_shape": [None, 2], "units": 2, "activation": "linear", **settings}
    layers = [{"class_name": kind, "config": config}]
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = "2.15.0"
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": {"layers": layers}})
        group = file.create_group("model_weights/one")
        group.attrs["weight_names"] = np.array([b"one/kernel:0", b"one/bias:0"])
        group["one/kernel:0"], group["one/bias:0"] = weights, BIAS
    return path


def random_stack(sizes, activation):
    rng = np.random.default_rng(1)
    shapes = pairwise(sizes)
    return tuple(
        Layer(rng.normal(size=shape), rng.normal(size=shape[1]), activation, 0.3) for shape in shapes
    )


def test_keras_2_keeps_its_own_hard_sigmoid(tmp_path):
    network = load_network(keras_2_file(tmp_path / "old.h5", activation="hard_sigmoid"))
    x = np.array([[0.5, 1.0], [9.0, 0.0]])
    assert network.predict(x) == pytest.approx(np.clip(0.2 * (x @ WEIGHTS + BIAS) + 0.5, 0, 1))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_compiled_stack_matches_mpmath_and_keeps_nan(activation):
    network = Network(3, 5, random_stack([3, 6, 5], activation), "")
    arithmetic = Arithmetic(Model("m", "", (), networks={"net": network}), 100)
    x = np.random.default_rng(2).normal(size=(7, 3)) * (0.3 if activation == "exponential" else 3)
    expected = np.array([arithmetic.network("net", row)[0] for row in x.tolist()], dtype=float)
    assert network.predict(x) == pytest.approx(expected, rel=1e-11, abs=1e-13)
    assert np.isnan(network.predict([[np.nan, 0, 0]])).all()


@pytest.mark.parametrize(
    ("activation", "reference"),
    [("tanh", np.tanh), ("sigmoid", special.expit), ("silu", lambda x: x * special.expit(x))],
)
def test_smooth_activations_hold_from_tiny_to_huge(activation, reference):
    sizes = np.concatenate([np.geomspace(1e-200, 1e200, 801), np.linspace(0, 45, 2000)])
    x = np.concatenate([sizes, -sizes])[:, None]
    network = Network(1, 1, (Layer(np.ones((1, 1)), np.zeros(1), activation),), "")
    assert network.predict(x) == pytest.approx(reference(x), rel=1e-13, abs=1e-300)


@pytest.mark.parametrize(("width", "lanes"), [(1, 1), (7, 5), (32, 32), (50, 33), (256, 255)])
def test_a_lane_is_the_same_alone_and_other_rows_are_left(width, lanes):
    layers = random_stack([2, 9, 3], "tanh")
    rows = np.random.default_rng(3).normal(size=(5 + scratch_rows(layers) + 1, width))
    before = rows.copy()
    run_dense(pack(layers), rows.ravel(), width, lanes, 0, 2, 5)
    alone = [Network(2, 3, layers, "").predict(before[None, :2, lane])[0] for lane in range(lanes)]
    assert (alone == rows[2:5, :lanes].T).all()
    assert (rows[[0, 1, -1]] == before[[0, 1, -1]]).all()
    assert (rows[2:5, lanes:] == before[2:5, lanes:]).all()


def test_a_dense_network_loads_without_tensorflow_or_numba():
    script = (
        f"import sys, posto_stream.model.networks as n; n.load_network({str(CONTROLLER)!r});"
        "print({'tensorflow', 'keras', 'numba'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_network_can_be_sent_to_a_worker():
    network = load_network(CONTROLLER)
    assert pickle.loads(pickle.dumps(network)).predict([[-0.5, 0.01]]) == network.predict([[-0.5, 0.01]])


def test_other_layers_name_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(InputError, match=r'LSTM layer needs .* pip install "\.\[tensorflow\]"'):
        load_network(keras_2_file(tmp_path / "lstm.h5", "LSTM"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "Lambda"}, "would run code"),
        ({"activation": {"class_name": "__lambda__"}}, "would run code"),
        ({"weights": np.ones((3, 2))}, "do not fit"),
        ({"weights": WEIGHTS * np.nan}, "NaN"),
    ],
)
def test_bad_networks_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=f"bad.h5: .*{message}"):
        load_network(keras_2_file(tmp_path / "bad.h5", **change))


@pytest.mark.parametrize("reach", ["link", "storage", "size"])
def test_a_file_may_not_reach_beyond_itself(tmp_path, reach):
    other = keras_2_file(tmp_path / "other.h5")
    with h5py.File(keras_2_file(tmp_path / "bad.h5"), "a") as file:
        if reach == "link":
            file["extra"] = h5py.ExternalLink(str(other), "/model_weights")
        elif reach == "storage":
            file.create_dataset("extra", (2,), "f4", external=[(str(other), 0, 8)])
        else:
            file.create_dataset("extra", (10**6, 10**6), "f4", chunks=True)
    with pytest.raises(InputError, match=r"may not|unpacks to over"):
        load_network(tmp_path / "bad.h5")


@given(st.integers(0, 20_000), st.sampled_from([b"", b"PK"]))
def test_a_cut_file_gets_a_message(tmp_path_factory, length, start):
    path = tmp_path_factory.getbasetemp() / "cut.h5"
    path.write_bytes(start + CONTROLLER.read_bytes()[:length])
    with pytest.raises(InputError, match="not a Keras"):
        load_network(path)
