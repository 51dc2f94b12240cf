"""Fitted axes as a model file that a person can read and edit."""

from collections.abc import Mapping
from typing import Any

from posto_stream.analysis.fitting.axes import LEVELS, Axis, Law
from posto_stream.analysis.fitting.kinematics import Drive
from posto_stream.analysis.trips import rounded


def model_file(
    axes: Mapping[str, Axis], drives: Mapping[str, Drive], floored: set[str], step: float
) -> dict[str, Any]:
    """Each signal comes after those that drive it. Signals in `floored` rest at 0 and never go below."""
    file: dict[str, Any] = {"state_vars": list(axes), "constants": {"dt": step}}
    file |= {key: {} for key in ("initial", "noise", "definitions", "equations")}
    for name, axis in axes.items():
        _Writer(file, name).write(axis, drives.get(name), name in floored, step)
    file["state_vars"] += file["initial"]
    return {key: value for key, value in file.items() if value}


class _Writer:
    """Adds one signal's parts to a file. In the text of an expression, `@rate` stands for `speed_rate`."""

    def __init__(self, file: dict[str, Any], name: str) -> None:
        self._file, self._name = file, name

    def write(self, axis: Axis, drive: Drive | None, floored: bool, step: float) -> None:
        law, name = axis.law, self._name
        if law.range:
            self._volatility(law)
        if law.slant or (law.flutter_slant and (law.flutter or law.spike_chance)):
            self._constants(middle=(axis.low + axis.high) / 2, reach=(axis.high - axis.low) / 2 or 1)
            self._add("definitions", "height", f"clip(({name} - @middle)/@reach, -1, 1)")
        value = name + self._drive(drive)
        if law.push_noise or law.rate_noise:
            self._rate(axis, floored, step)
            value += " + dt*(@rate + @next_rate)/2"
        if law.shift_noise:
            self._constants(shift_noise=law.shift_noise)
            value += f" + {self._hum(law, slant=law.slant)}@shift_noise*{self._heavy('slip', law)}"
        if law.flutter or law.spike_chance:
            self._flutter(law)
            value += " + @next_flutter - @flutter"
        self._add("definitions", "next", f"max({value}, 0)" if floored else value)
        self._file["equations"][f"{name}'"] = f"{name}_next"

    def _volatility(self, law: Law) -> None:
        levels, chance = [rounded(level) for level in law.levels], rounded(law.switch / LEVELS)
        weights = [rounded(1 - LEVELS * chance, 12), *[chance] * LEVELS]
        self._add("noise", "jump", {"choice": {"values": [0, *levels], "weights": weights}})
        self._state("volatility", [levels[0], levels[-1]], "@jump if @jump != 0 else @volatility")

    def _rate(self, axis: Axis, floored: bool, step: float) -> None:
        law = axis.law
        exponent = ["@next_volatility"] * bool(law.range) + self._slants(slant=law.slant)
        if gust := "@gust*" * bool(exponent):
            self._add("definitions", "gust", f"exp({' + '.join(exponent)})")
        self._constants(rate_loss=1 - law.rate_keep)
        rate = "(1 - @rate_loss)*@rate"
        if law.lasting:
            self._constants(lasting=law.lasting)
            rate = "max(1 - @rate_loss*exp(-@lasting*@next_volatility), 0)*@rate"
        if law.push_noise:
            self._constants(
                push_keep=law.push_keep, spring=law.spring / step, push_noise=law.push_noise / step**2
            )
            push = f"@push_keep*@push - @spring*@rate + {gust}@push_noise*{self._heavy('jolt', law)}"
            limit = rounded(axis.roughness / step**2)
            self._state("push", [-limit, limit], push)
            rate += " + dt*@next_push"
        if law.rate_noise:
            self._constants(rate_noise=law.rate_noise / step)
            rate += f" + {gust}@rate_noise*{self._heavy('kick', law)}"
        limit = rounded(axis.fastest / step)
        self._state("rate", [-limit, limit], f"max({rate}, -{self._name}/dt)" if floored else rate)

    def _flutter(self, law: Law) -> None:
        self._add("noise", "wobble", {"normal": {"sd": 1}})
        text = "0"
        if law.flutter:
            self._constants(flutter_size=law.flutter)
            text = f"{self._hum(law, flutter_slant=law.flutter_slant)}@flutter_size*@wobble"
        if law.spike_chance:
            chance = rounded(law.spike_chance)
            weights = [rounded(1 - chance, 12), chance]
            self._add("noise", "spikes", {"choice": {"values": [0, 1], "weights": weights}})
            self._constants(spike=law.spike, spike_spread=law.spike_spread)
            slant = self._hum(law._replace(coupling=0), flutter_slant=law.flutter_slant)
            text = f"@spike + {slant}@spike_spread*@wobble if @spikes else {text}"
        self._state("flutter", 0, text)

    def _hum(self, law: Law, **slant: float) -> str:
        """A factor with its `*`, or nothing if it is always 1."""
        exponent = self._slants(**slant)
        if law.coupling:
            self._constants(coupling=law.coupling)
            exponent.insert(0, "@coupling*@next_volatility")
        return f"exp({' + '.join(exponent)})*" if exponent else ""

    def _slants(self, **slants: float) -> list[str]:
        used = {key: value for key, value in slants.items() if value}
        self._constants(**used)
        return [f"@{key}*@height" for key in used]

    def _heavy(self, key: str, law: Law) -> str:
        self._add("noise", key, {"student_t": {"df": rounded(law.tail, 3)}})
        return f"@{key}"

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

    def _constants(self, **values: float) -> None:
        for key, value in values.items():
            self._add("constants", key, rounded(value, 8 if key == "middle" else 4))

    def _add(self, group: str, key: str, value: Any) -> None:
        text = value.replace("@", f"{self._name}_") if isinstance(value, str) else value
        self._file[group][f"{self._name}_{key}"] = text
