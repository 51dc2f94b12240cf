import math
import random
import runpy
from pathlib import Path

import numpy as np
import pytest

from posto_stream import InputError, System, load_model, read_log

CONFIGS = Path(__file__).parents[2] / "configs"


def test_the_script_in_postos_description(shared, tmp_path, capsys):
    text = (shared / "background/posto.txt").read_text()
    script = text[text.index("from System import System") : text.index("Run the above")]
    exec(script.replace("from System", "from posto_stream").replace("/path/to", str(tmp_path)), {})
    assert "UNSAFE: " in capsys.readouterr().out
    assert len(list((tmp_path / "img").glob("*.png"))) == 5


@pytest.mark.parametrize("form", ["one state", "whole trajectories"])
def test_a_network_with_a_custom_step(shared, form):
    posto = shared / "posto"
    system = System(
        log_path=posto / "B6a.lg",
        mode="ann",
        model_path=posto / "MountainCar_ReluController.h5",
        constraints=str(posto / "constraints_mc.json"),
        plots=False,
    )

    def one_state(state):
        p, v = state
        u = system.model.model.predict(np.array([state], dtype=np.float32), verbose=0)[0, 0]
        return p + v, v + 0.0015 * u - 0.0025 * math.cos(3 * p)

    def trajectories(initial_states, T):
        history = [np.array(initial_states)]
        while len(history) < T:
            (p, v), u = history[-1].T, system.model.model.predict(history[-1], verbose=0)[:, 0]
            history.append(np.column_stack([p + v, v + 0.0015 * u - 0.0025 * np.cos(3 * p)]))
        return np.stack(history, axis=1)

    if form == "one state":
        system.getNextState, system.confidence = one_state, 0.9
    else:
        system.model.getNextState = trajectories
    assert system.checkSafety().verdict == "SAFE"
    system.log_path = posto / "B6b.lg"
    assert system.checkSafety().verdict == "UNSAFE"


@pytest.mark.parametrize(
    "step", [lambda s: (s[0] + random.uniform(-1, 1),), lambda s, rng: s + rng.uniform(-1, 1)]
)
def test_risk_against_its_closed_form(tmp_path, step):
    # From 0, x > 0.5 after one step and back within ±0.5 after two: 3/32 of all runs, among 14/32 valid.
    (tmp_path / "walk.lg").write_text("t=0: [[0, 0]]\nt=2: [[-0.5, 0.5]]\n")
    system = System(tmp_path / "walk.lg", states=["x"], constraints=[(0, "gt", 0.5)], plots=False)
    system.getNextState = step
    verdict = system.checkSafety()
    assert verdict.risk == pytest.approx(3 / 14, abs=4 * math.sqrt(3 * 11 / 14**2 / verdict.valid))
    assert system.checkSafety() == verdict


def test_a_constraint_dict_with_zeros(tmp_path):
    (tmp_path / "a.lg").write_text("t=0: [[-1, 1]]\n")
    system = System(tmp_path / "a.lg", states=["x"], constraints=[{"state_idx": 0, "op": "le", "const": 0}])
    with pytest.raises(InputError, match="no dynamics"):
        system.checkSafety()
    system.getNextState, system.plots = (lambda state: state), False
    assert system.checkSafety().cause == "record"


def test_a_replacement_may_call_the_model_file(tmp_path):
    system = System(tmp_path / "jet.lg", "equation", CONFIGS / "jet.json", plots=False)
    original = system.getNextState
    assert original((1, 1)) == pytest.approx((0.986, 1.021), abs=0.001)
    system.getNextState = lambda state: (original(state)[0], 7)
    assert [y for _, y in system.getTraj((1, 1), 3)] == [1, 7, 7]
    assert len(system.as_model().constraints) == 2


def test_each_log_is_new_and_the_seed_fixes_them_all(tmp_path):
    def logs():
        system = System(tmp_path / "jet.lg", model_path=CONFIGS / "jet.json", plots=False, seed=3)
        return [list(read_log(system.generateLog(None, 50, 20, 0.1).path)) for _ in range(2)]

    first, second = logs()
    assert first != second and logs() == [first, second]


def test_a_file_may_name_a_system(tmp_path):
    (tmp_path / "plant.py").write_text(
        "from posto_stream import System\nsys = System('a.lg', states=['x'], constraints=[(0, 'ge', 1)])\n"
        "sys.getNextState = lambda state: state"
    )
    assert load_model(f"{tmp_path}/plant.py:sys").constraints[0].text == "x >= 1"


@pytest.mark.parametrize("study", ["van-der-pol", "mountain-car"])
def test_each_study_has_all_three_outcomes(study, tmp_path):
    script = runpy.run_path(str(CONFIGS / "studies/figures.py"))
    script["draw_outcomes"](load_model(CONFIGS / f"{study}.json"), script["STUDIES"][study], tmp_path)
    outcomes = {path.parent.name for path in tmp_path.glob(f"*/{study}_state0.png")}
    assert outcomes == {"safe", "unsafe-record", "unsafe-trajectory"}


def test_one_command_draws_the_figures(tmp_path):
    main = runpy.run_path(str(CONFIGS / "studies/figures.py"))["main"]
    main(["jet", "--out", str(tmp_path)], standalone_mode=False)
    drawn = {path.stem for path in (tmp_path / "jet").iterdir()}
    assert drawn >= {"behaviorPair_0_1", "cost-by-probability", "cost-by-confidence", "unsafe-trajectory"}
