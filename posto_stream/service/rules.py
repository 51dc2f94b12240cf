"""Which model and timeout each stream gets."""

from contextlib import nullcontext
from fnmatch import fnmatchcase
from typing import NamedTuple

from posto_stream.errors import InputError, located
from posto_stream.ingest.intake import check_mapping
from posto_stream.ingest.payloads import Rejected
from posto_stream.model.loading import load_model
from posto_stream.model.model import Model
from posto_stream.service.config import Config, FileConfig, StreamRule
from posto_stream.service.jobs import Recipe


class Profile(NamedTuple):
    match: str
    place: int  # of the model in the recipe
    model: Model
    stale_after: float


class Rules:
    """The first `[[streams]]` rule that matches counts, and after them the top-level model."""

    def __init__(self, config: Config, model: Model | None = None) -> None:
        """A `model` that is already loaded takes the place of the top-level one."""
        if not -(2**63) <= config.seed < 2**64:  # a checkpoint could not hold it
            raise InputError("the seed must fit in 64 bits")
        self._profiles: list[Profile] = []
        file = config.file if isinstance(config, FileConfig) else None
        with located(file) if file else nullcontext():
            for index, rule in enumerate(config.streams):
                with located(f"streams[{index}]"):
                    self._add(rule, config)
            if model:
                self._profiles.append(Profile("*", len(self._profiles), model, config.stale_after))
            elif config.model or not config.streams:
                self._add(StreamRule("*"), config)
        self.recipe = Recipe(tuple(each.model for each in self._profiles), config.seed, config.monitor)

    def profile_for(self, stream: str) -> Profile:
        for profile in self._profiles:
            if fnmatchcase(stream, profile.match):
                return profile
        raise Rejected("stream", f"no [[streams]] rule matches {stream!r}, and there is no default model")

    def _add(self, rule: StreamRule, config: Config) -> None:
        # A rule with a model of its own inherits nothing that belongs to the top-level one.
        base = rule if rule.model else config
        if not base.model:
            raise InputError('there is no model: give --model, or model = "..." in the configuration')
        model = load_model(
            base.model,
            states=rule.states or base.states,
            constraints=base.constraints if rule.constraints is None else rule.constraints,
            constants=base.constants | rule.constants,
        )
        if not model.constraints and not model.properties:
            raise InputError(f"{base.model}: there are no safety_constraints or properties to monitor")
        check_mapping(config, model)
        stale_after = rule.stale_after or config.stale_after
        self._profiles.append(Profile(rule.match, len(self._profiles), model, stale_after))
