"""An intake for a small model, fed with messages."""

import json
import tomllib

from posto_stream.ingest.intake import Intake, check_mapping
from posto_stream.ingest.mapping import MappingConfig
from posto_stream.model.loading import model_from_dict
from posto_stream.records import Record
from posto_stream.schemas import convert

MODEL = model_from_dict(
    {
        "state_vars": ["x", "v"],
        "step_seconds": 0.1,
        "inputs": {"u": 0},
        "ranges": {"e": [-0.01, 0.01]},
        "initial": {"x": [-1, 1], "v": [-1, 1]},
        "equations": {"x'": "x + 0.1*v", "v'": "v + u + e"},
        "safety_constraints": [{"unsafe": "x > 1000"}],
    }
)


def mapping(text):
    return convert(tomllib.loads(text), MappingConfig)


class Sender:
    def __init__(self, config, model=MODEL):
        check_mapping(mapping(config), model)
        self.intake = Intake(mapping(config), lambda _: model)
        self.statuses = []

    def send(self, message, **how):
        """The record that it gave, if any."""
        payload = message if isinstance(message, bytes) else json.dumps(message).encode()
        items = self.intake.accept(payload, **how)
        self.statuses += [item.status for item in items if type(item) is not Record]
        return next((item for item in items if type(item) is Record), None)
