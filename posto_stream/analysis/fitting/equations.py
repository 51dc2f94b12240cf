"""Fitted axes as a model file that a person can read and edit."""

from collections.abc import Mapping
from typing import Any

from posto_stream.analysis.fitting.axes import LEVELS, Axis
from posto_stream.analysis.fitting.kinematics import Drive


def rounded(value: float, digits: int = 4) -> float:
    return float(f"{value:.{digits}g}")


def model_file(
    axes: Mapping[str, Axis], drives: Mapping[str, Drive], floored: set[str], step: float
) -> dict[str, Any]:
    """Each signal comes after those that drive it. Signals in `floored` rest at 0 and never go below."""
    file: dict[str, Any] = {"state_vars": list(axes), "constants": {"dt": step}}
    file |= {key: {} for key in ("initial", "noise", "definitions", "equations")}
    for name, axis in axes.items():
        _Writer(file, name).write(axis, drives.get(name), name in floored, step)
    file["state_vars"] += file["initial"]
    return file


class _Writer:
    """Adds one signal's parts to a file. In the text of an expression, `@rate` stands for `speed_rate`."""

    def __init__(self, file: dict[str, Any], name: str) -> None:
        self._file, self._name = file, name

    def write(self, axis: Axis, drive: Drive | None, floored: bool, step: float) -> None:
        law, name = axis.law, self._name
        heavy = {"student_t": {"df": rounded(law.tail, 3)}}
        levels = [rounded(level) for level in law.levels]
        chance = rounded(law.switch / LEVELS)
        self._add(
            "noise",
            "jump",
            {"choice": {"values": [0, *levels], "weights": [1 - LEVELS * chance, *[chance] * LEVELS]}},
        )
        self._state("volatility", [levels[0], levels[-1]], "@jump if @jump != 0 else @volatility")
        if law.slant or (law.flutter_slant and (law.flutter or law.spike_chance)):
            self._constants(middle=(axis.low + axis.high) / 2, reach=(axis.high - axis.low) / 2 or 1)
            self._add("definitions", "height", f"clip(({name} - @middle)/@reach, -1, 1)")
        slant = self._term(" + @slant*@height", slant=law.slant)
        self._add("definitions", "gust", f"exp(@next_volatility{slant})")

        self._add("noise", "jolt", heavy)
        self._constants(
            push_keep=law.push_keep, spring=law.spring / step, push_noise=law.push_noise / step**2
        )
        limit = rounded(axis.roughness / step**2)
        self._state("push", [-limit, limit], "@push_keep*@push - @spring*@rate + @gust*@push_noise*@jolt")

        self._constants(rate_loss=1 - law.rate_keep)
        rate = "(1 - @rate_loss)*@rate + dt*@next_push"
        if law.rate_noise:
            self._add("noise", "kick", heavy)
            rate += self._term(" + @gust*@rate_noise*@kick", rate_noise=law.rate_noise / step)
        limit = rounded(axis.fastest / step)
        self._state("rate", [-limit, limit], f"max({rate}, -{name}/dt)" if floored else rate)

        value = f"{name}{self._drive(drive)} + dt*(@rate + @next_rate)/2"
        if law.shift_noise:
            self._add("noise", "slip", heavy)
            moved = f" + exp(@coupling*@next_volatility{slant})*@shift_noise*@slip"
            value += self._term(moved, shift_noise=law.shift_noise, coupling=law.coupling)
        if law.flutter or law.spike_chance:
            self._flutter(axis)
            value += " + @next_flutter - @flutter"
        self._add("definitions", "next", f"max({value}, 0)" if floored else value)
        self._file["equations"][f"{name}'"] = f"{name}_next"

    def _flutter(self, axis: Axis) -> None:
        law = axis.law
        self._add("noise", "wobble", {"normal": {"sd": 1}})
        slant = self._term("*exp(@flutter_slant*@height)", flutter_slant=law.flutter_slant)
        calm = f"exp(@coupling*@next_volatility){slant}*@flutter_size*@wobble"
        text = self._term(calm, flutter_size=law.flutter, coupling=law.coupling) or "0"
        if law.spike_chance:
            chance = rounded(law.spike_chance)
            self._add("noise", "spikes", {"choice": {"values": [0, 1], "weights": [1 - chance, chance]}})
            self._constants(spike=law.spike, spike_spread=law.spike_spread)
            text = f"@spike + @spike_spread{slant}*@wobble if @spikes else {text}"
        self._state("flutter", 0, text)

    def _drive(self, drive: Drive | None) -> str:
        """Its sources are taken halfway through the step."""
        if drive is None:
            return ""
        travel = f" + dt*({drive.speed} + {drive.speed}_next)/2"
        if drive.heading is None:
            self._constants(gain=drive.gains[0])
            return f"{travel}*@gain"
        self._constants(gain_cos=drive.gains[0], gain_sin=drive.gains[1])
        scale = "" if drive.radians == 1 else f"{drive.radians!r}*"
        self._add("definitions", "course", f"{scale}({drive.heading} + {drive.heading}_next)/2")
        return f"{travel}*(@gain_cos*cos(@course) + @gain_sin*sin(@course))"

    def _state(self, key: str, initial: Any, update: str) -> None:
        self._add("initial", key, initial)
        self._add("definitions", f"next_{key}", update)
        self._file["equations"][f"{self._name}_{key}'"] = f"{self._name}_next_{key}"

    def _term(self, text: str, **constants: float) -> str:
        """Nothing, if the first of its constants is 0."""
        if not next(iter(constants.values())):
            return ""
        self._constants(**constants)
        return text

    def _constants(self, **values: float) -> None:
        for key, value in values.items():
            self._add("constants", key, rounded(value, 8 if key == "middle" else 4))

    def _add(self, group: str, key: str, value: Any) -> None:
        text = value.replace("@", f"{self._name}_") if isinstance(value, str) else value
        self._file[group][f"{self._name}_{key}"] = text
