from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from posto_stream.events import Box, Counterexample, Limit, Violation
from posto_stream.publish.plots import Scene, save_counterexample_plot, save_pair_plot, save_state_plot
from posto_stream.publish.plots.canvas import BLUE, INK, ORANGE, RED


def shows(path, colour):
    return (abs(imread(path)[..., :3] - to_rgb(colour)).max(axis=-1) < 0.03).sum() > 30


def dip(values, name="x", **more):
    return Counterexample.of(
        t0=5,
        states={name: values},
        noise={},
        violation=Violation(5, f"{name} <= 0"),
        records=(Box(5, {name: (-1, 1)}),),
        limits=(Limit(name, "<=", 0),),
        **more,
    )


def test_threads_draw_the_same_picture(tmp_path):
    paths = [tmp_path / f"{n}.png" for n in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda path: save_counterexample_plot(dip([0.0, 1.0, 0.5]), path, "dip"), paths))
    assert len({path.read_bytes() for path in paths}) == 1
    assert shows(paths[0], RED)


@pytest.mark.parametrize(
    "counterexample",
    [
        dip([0.0]),
        dip([0.0, 1e308, -1e308, np.nan] * 60),
        dip([0.0, 1.0], name="$\\frac{$ \x1b"),
        dip([0.0, 2.0, 1.0], clock=[5, 5.5, 7.25]),
    ],
)
def test_odd_counterexamples_are_drawn(tmp_path, counterexample):
    save_counterexample_plot(counterexample, tmp_path / "odd.png", "$\\bad{$ " * 99)
    assert shows(tmp_path / "odd.png", RED)


def test_unsafe_records_stand_out(tmp_path):
    scene = Scene([Box(t, {"x": (t, t + 2), "y": (0, 1)}) for t in range(3)])
    scene = scene._replace(times=np.arange(3), paths={"x": np.ones((3, 1)), "y": np.eye(3, 1)})
    save_state_plot(scene, "x", tmp_path / "calm.png", "")
    save_state_plot(scene._replace(unsafe_times={1}), "x", tmp_path / "alarm.png", "")
    save_pair_plot(scene, "x", "y", tmp_path / "pair.png", "")
    assert shows(tmp_path / "alarm.png", ORANGE) and not shows(tmp_path / "calm.png", ORANGE)
    assert shows(tmp_path / "pair.png", BLUE) and shows(tmp_path / "calm.png", INK)
