"""A monitor's state as bytes: MessagePack, with no code in it.

Format 1 is `{"format": 1, "model": fingerprint, "digest": BLAKE2b of the body, "body": bytes}`. The body
is a list of `[type name, {field: value}]`, each after all that it refers to, with the root last. Pools
share their ancestors, so a reference is an extension value that holds a position in the list.
"""

from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, msgpack

from posto_stream import events, records
from posto_stream.errors import InputError
from posto_stream.model.simulator import Leg
from posto_stream.monitor import incidents, pools, sampling

FORMAT = 1

_REFERENCE, _LIST, _SET, _LEG = range(4)
_DTYPES = ("<f8", "<i8", "<i4")


class Mark(Struct, frozen=True):
    """A record, and the state to roll back to if one arrives that belongs before it."""

    before: sampling.Sampling
    record: records.Record


class Saved(Struct, frozen=True):
    seed: int
    stream: str
    sampling: sampling.Sampling
    ledger: incidents.Ledger
    marks: tuple[Mark, ...]
    last: events.Verdict | None
    resting: bool


class _Envelope(Struct):
    format: int
    model: str = ""
    digest: bytes = b""
    body: bytes = b""


_TYPES = {
    kind.__name__: kind
    for module in (events, records, incidents, pools, sampling)
    for kind in (*vars(module).values(), Mark, Saved)
    if isinstance(kind, type) and issubclass(kind, Struct)
}


def encode(saved: Saved, fingerprint: str) -> bytes:
    entries: list[Any] = []
    positions: dict[int, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, (Struct, np.ndarray)):
            if id(value) not in positions:
                entries.append(_entry(value, plain))
                positions[id(value)] = len(entries) - 1
            return msgpack.Ext(_REFERENCE, positions[id(value)].to_bytes(4))
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, (tuple, list, frozenset)):
            parts = [plain(each) for each in (sorted(value) if isinstance(value, frozenset) else value)]
            code = {list: _LIST, frozenset: _SET, Leg: _LEG}.get(type(value))
            return parts if code is None else msgpack.Ext(code, msgpack.encode(parts))
        return value.item() if isinstance(value, np.generic) else value

    for pool in reversed(_ancestors(saved.sampling)):  # oldest first, so that the recursion stays shallow
        plain(pool)
    plain(saved)
    body = msgpack.encode(entries)
    return msgpack.encode(_Envelope(FORMAT, fingerprint, _digest(body), body))


def _ancestors(state: sampling.Sampling) -> list[pools.Pool]:
    found, pool = [], state.pool
    while pool is not None:
        found.append(pool)
        pool = pool.epoch.origin.pool if pool.epoch.origin else None
    return found


def _entry(value: Any, plain: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(value, np.ndarray):
        return "array", {"dtype": value.dtype.str, "shape": value.shape, "data": value.tobytes()}
    fields = msgspec.structs.asdict(value)
    if isinstance(value, pools.Pool):  # the spare columns hold stale memory
        fields["table"] = value.table = np.ascontiguousarray(value.table[:, : value.count])
    return type(value).__name__, {name: plain(each) for name, each in fields.items()}


def decode(data: bytes, fingerprint: str) -> Saved:
    try:
        envelope = msgpack.decode(data, type=_Envelope)
    except msgspec.DecodeError as error:
        raise InputError(f"the checkpoint is damaged: {error}") from None
    if envelope.format != FORMAT:
        raise InputError(f"the checkpoint has format {envelope.format}, which needs a later posto-stream")
    if envelope.digest != _digest(envelope.body):
        raise InputError("the checkpoint is damaged: its checksum is wrong")
    if envelope.model != fingerprint:
        raise InputError("the checkpoint belongs to another model, or to this one before it was changed")
    built: list[Any] = []

    def rich(value: Any) -> Any:
        if isinstance(value, msgpack.Ext):
            if value.code == _REFERENCE:
                return built[int.from_bytes(value.data)]
            parts = rich(msgpack.decode(value.data))
            return (
                Leg(*parts)
                if value.code == _LEG
                else list(parts)
                if value.code == _LIST
                else frozenset(parts)
            )
        if isinstance(value, dict):
            return {key: rich(each) for key, each in value.items()}
        return tuple(map(rich, value)) if isinstance(value, list) else value

    try:
        for name, fields in msgpack.decode(envelope.body):
            if name == "array" and fields["dtype"] in _DTYPES:
                built.append(np.frombuffer(fields["data"], fields["dtype"]).reshape(fields["shape"]).copy())
            else:
                built.append(_TYPES[name](**rich(fields)))
        return built[-1]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"the checkpoint is damaged: {error!r}") from None


def _digest(body: bytes) -> bytes:
    return blake2b(body, digest_size=16).digest()
