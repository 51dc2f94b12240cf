"""Our reading of Keras files against TensorFlow's own results."""

import importlib.util
import runpy
from pathlib import Path

import numpy as np
import pytest

from posto_stream import load_model
from posto_stream.errors import InputError
from posto_stream.model.layers import ACTIVATIONS
from posto_stream.model.networks import load_network
from posto_stream.model.simulator import Leg, Simulator

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="the tensorflow extra is not installed"
)


@pytest.fixture(scope="module")
def keras():
    return importlib.import_module("keras")


def adapted(layer):
    layer.adapt(np.arange(12.0).reshape(4, 3) ** 1.5 / 9)
    return layer


STACKS = {
    **{
        name: lambda k, name=name: [k.Dense(5, activation=name)]
        for name in {*ACTIVATIONS, "relu6", "swish"} - {"capped_relu"}
    },
    "no bias": lambda k: [k.Dense(4, use_bias=False), k.Dense(2)],
    "Activation": lambda k: [k.Activation("tanh"), k.Dense(4, activation="relu"), k.Activation("sigmoid")],
    "ReLU": lambda k: [k.Dense(4), k.ReLU(negative_slope=0.1), k.Dense(4), k.ReLU(0.7), k.Dense(3), k.ReLU()],
    "LeakyReLU": lambda k: [k.Dense(4), k.LeakyReLU(), k.Dense(4), k.LeakyReLU(0.05)],
    "ELU and Softmax": lambda k: [k.Dense(4), k.ELU(0.4), k.Softmax()],
    "training only": lambda k: [k.GaussianNoise(1), k.Dense(4), k.Dropout(0.5), k.Identity(), k.Flatten()],
    "BatchNormalization": lambda k: [
        k.BatchNormalization(center=False), k.Dense(4), k.BatchNormalization(scale=False), k.ReLU(),
        k.BatchNormalization(),
    ],
    "Normalization": lambda k: [
        k.Normalization(mean=[1, 2, 3], variance=[4, 0.5, 2]), k.Rescaling(0.5, 1), k.Dense(2),
        k.Normalization(mean=1.0, variance=9.0, invert=True),
    ],
    "adapted Normalization": lambda k: [adapted(k.Normalization()), k.Rescaling([1, 2, 3]), k.Dense(2)],
}  # fmt: skip


def compare(model, path, *, compiled):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in weight.dtype and "normalization" not in weight.path.replace("batch_normalization", ""):
            values = rng.uniform(-1, 1, weight.shape)
            weight.assign(abs(values) + 0.1 if "variance" in weight.path else values)
    model.save(path)
    network = load_network(path)
    assert (network.layers is not None) == compiled
    x = rng.normal(0, 2, (300, *model.input_shape[1:])).astype(np.float32)
    expected = np.reshape(model(x, training=False), (300, -1))
    assert network.predict(x) == pytest.approx(expected, rel=1e-5, abs=1e-5)
    return network


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("name", sorted(STACKS))
def test_each_layer_and_activation(keras, tmp_path, name, suffix):
    model = keras.Sequential([keras.Input((3,)), *STACKS[name](keras.layers)])
    compare(model, tmp_path / f"net{suffix}", compiled=True)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_functional_models(keras, tmp_path, suffix):
    layers, x = keras.layers, keras.Input((1, 3))
    hidden = layers.Dense(3, activation="tanh", name="z")(x)
    stack = keras.Model(x, layers.Dense(2, name="a")(hidden))
    stack.compile("adam", "mse")
    compare(stack, tmp_path / f"stack{suffix}", compiled=True)
    compare(keras.Model(x, layers.Add()([x, hidden])), tmp_path / f"skip{suffix}", compiled=False)
    shared = layers.Dense(3, activation="tanh")
    compare(keras.Model(x, shared(shared(x))), tmp_path / f"twice{suffix}", compiled=False)


def test_a_recurrent_network_is_whole_dynamics(keras, tmp_path):
    model = keras.Sequential([keras.Input((1, 2)), keras.layers.LSTM(4), keras.layers.Dense(2)])
    network = compare(model, tmp_path / "lstm.h5", compiled=False)
    start = np.random.default_rng(1).normal(size=(2, 300))
    end = Simulator(load_model(tmp_path / "lstm.h5", states="a,b")).advance(start, Leg(0, 2)).rows
    assert pytest.approx(network.predict(network.predict(start.T)), abs=1e-6) == end.T


def test_a_lambda_layer_is_refused(keras, tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: 2 * x)]).save(tmp_path / "code.keras")
    with pytest.raises(InputError, match="would run code"):
        load_network(tmp_path / "code.keras")


def test_postos_controller(keras, shared):
    path = shared / "posto/MountainCar_ReluController.h5"
    x = np.random.default_rng(0).uniform(-1, 1, (100, 2)).astype(np.float32)
    expected = np.asarray(keras.saving.load_model(path, compile=False)(x))
    assert load_network(path).predict(x) == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_the_training_script_makes_a_controller_that_swings(keras, tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "configs/studies/train_controller.py"))
    script["train"](tmp_path / "car.h5", epochs=2)
    forwards, backwards = load_network(tmp_path / "car.h5").predict([[-0.5, 0.02], [-0.5, -0.02]])[:, 0]
    assert forwards > 0.5 and backwards < -0.5
