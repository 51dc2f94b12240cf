"""The structure and weights of a Keras file, read as data: nothing in it is run."""

import io
import json
import re
import zipfile
from collections import Counter
from typing import Any, NamedTuple

import h5py
import numpy as np

from posto_stream.errors import InputError

MAX_BYTES = 256 * 2**20  # of the file, and of what it unpacks to
_CARRY_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}


class SavedLayer(NamedTuple):
    kind: str
    config: dict[str, Any]
    weights: list[np.ndarray]


class SavedModel(NamedTuple):
    chain: list[SavedLayer] | None  # None unless each layer feeds just the next
    shape: tuple[int | None, ...] | None  # of one input
    keras_2: bool
    suffix: str


def read_saved_model(content: bytes) -> SavedModel:
    try:
        return _from_zip(content) if content.startswith(b"PK") else _from_hdf5(content)
    except InputError:
        raise
    except Exception as error:  # h5py, zipfile, zlib and json each have their own ways to fail
        raise InputError(f"not a Keras .h5 or .keras model ({type(error).__name__}: {error})") from None


def _from_hdf5(content: bytes) -> SavedModel:
    with _opened(content) as file:
        if "model_config" not in file.attrs:
            raise InputError("the file holds no model; save it with model.save(), not save_weights()")
        config = json.loads(file.attrs["model_config"], object_hook=_without_code)
        layers = []
        for layer in _layers(config):
            group = file["model_weights"].get(layer["config"]["name"])
            names = group.attrs["weight_names"] if group else ()
            layers.append(SavedLayer(_kind(layer), layer["config"], [_array(group[name]) for name in names]))
        return _assembled(config, layers, file.attrs.get("keras_version", ""), ".h5")


def _from_zip(content: bytes) -> SavedModel:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _limit(sum(member.file_size for member in archive.infolist()))
        config = json.loads(archive.read("config.json"), object_hook=_without_code)
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        weights = archive.read("model.weights.h5")
    layers = []
    seen: Counter[str] = Counter()
    with _opened(weights) as file:
        # Keras 2.13 and earlier give the folder a name of their own.
        folder = file.get("layers") or file.get("_layer_checkpoint_dependencies") or {}
        for layer in _layers(config):
            # Weights are filed by class and order, such as dense, dense_1, whatever the layers' names.
            kind = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer["class_name"]).lower()
            group = folder.get(f"{kind}_{seen[kind]}/vars" if seen[kind] else f"{kind}/vars", ())
            seen[kind] += 1
            arrays = [_array(group[str(index)]) for index in range(len(group))]
            layers.append(SavedLayer(_kind(layer), layer["config"], arrays))
    return _assembled(config, layers, version, ".keras")


def _opened(content: bytes) -> h5py.File:
    """An HDF5 file that reaches into no other file and unpacks to a bearable size."""
    file = h5py.File(io.BytesIO(content), "r")
    links: list[tuple[str, object]] = []
    file.visititems_links(lambda name, link: links.append((name, link)))
    if foreign := [name for name, link in links if not isinstance(link, h5py.HardLink)]:
        raise InputError(f"{foreign[0]} is a link, which a model file may not hold")
    datasets = [item for name, _ in links if isinstance(item := file[name], h5py.Dataset)]
    if foreign := [each.name for each in datasets if each.external or each.is_virtual]:
        raise InputError(f"{foreign[0]} is stored in another file, which a model file may not do")
    _limit(sum(each.nbytes for each in datasets))
    return file


def _limit(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"the network unpacks to over {MAX_BYTES >> 20} MiB")


def _without_code(part: dict[str, Any]) -> dict[str, Any]:
    kind, module = part.get("class_name"), part.get("module")
    if isinstance(kind, str) and kind in _CARRY_CODE:
        raise InputError(f"the network has a {kind.strip('_')} layer, which would run code from the file")
    if isinstance(module, str) and module.split(".")[0] not in ("keras", "tf_keras", "builtins"):
        # A compiled model names its optimiser's and losses' homes too, but those are never loaded.
        part["custom"] = True
    return part


def _array(dataset: h5py.Dataset) -> np.ndarray:
    return np.asarray(dataset, dtype=np.float64)


def _kind(layer: dict[str, Any]) -> str:
    """A user's class may share a name with one of Keras's, without doing the same."""
    return ("custom " if layer.get("custom") else "") + layer["class_name"]


def _layers(config: dict[str, Any]) -> list[dict[str, Any]]:
    inner = config["config"]
    return inner if isinstance(inner, list) else inner.get("layers", [])


def _assembled(
    config: dict[str, Any], layers: list[SavedLayer], version: str | bytes, suffix: str
) -> SavedModel:
    first = layers[0].config if layers else {}
    shape = first.get("batch_shape") or first.get("batch_input_shape")
    if isinstance(shape, dict):  # a tuple, as Keras 2 writes one
        shape = shape.get("items") or shape["config"]
    in_line = config["class_name"] == "Sequential" or _in_line(config)
    keras_2 = version[:2] in ("2.", b"2.")
    return SavedModel(layers if in_line else None, tuple(shape[1:]) if shape else None, keras_2, suffix)


def _in_line(config: dict[str, Any]) -> bool:
    """Whether a functional model is a plain stack, with each layer called once, on the one before."""
    if config["class_name"] not in ("Functional", "Model"):
        return False
    layers = _layers(config)
    names = [layer["config"]["name"] for layer in layers]
    sources = [_sources(layer["inbound_nodes"]) for layer in layers[1:]]
    sources.append(_sources(config["config"]["output_layers"]))
    return sources == [[name] for name in names]


def _sources(part: Any) -> list[str]:
    """The layers named in a tangle of lists and objects, where a tensor is [layer, call, output, ...]."""
    if isinstance(part, dict):
        # Dropout that is called with training=True stays random, which only TensorFlow's path can refuse.
        return ["training"] if part.get("training") else _sources(list(part.values()))
    if not isinstance(part, list):
        return []
    if len(part) >= 3 and isinstance(part[0], str) and isinstance(part[1], int):
        return [part[0], *_sources(part[3:])]
    return [name for each in part for name in _sources(each)]
