"""Two states over time, in three dimensions."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps

from posto_stream.publish.plots.canvas import BLUE, INK, canvas, drawable, legend_below, plain, strokes
from posto_stream.publish.plots.timeline import Scene


def save_pair_plot(scene: Scene, first: str, second: str, path: str | Path, title: str) -> None:
    """The scene's trajectories and records, with time upwards."""
    with canvas(path, title, 7, 6.6) as figure:
        axes: Any = figure.add_axes((0, 0.06, 0.94, 0.9), projection="3d")
        if scene.paths:
            xs, ys = drawable(scene.paths[first].T), drawable(scene.paths[second].T)
            times = np.broadcast_to(np.transpose(scene.times), xs.shape)
            if len(xs) == 1:
                axes.plot(xs[0], ys[0], times[0], c=BLUE, lw=1.4, label=scene.paths_label)
            else:
                colours = colormaps["viridis"](np.linspace(0, 0.9, len(xs)))
                for x, y, t, colour in zip(xs, ys, times, colours, strict=True):
                    axes.plot(x, y, t, c=colour, lw=0.8)
        seen = [box for box in scene.records if first in box.state and second in box.state]
        if seen:
            boxes = np.array([(box.t, *box.state[first], *box.state[second]) for box in seen])
            outline = boxes[:, [1, 2, 2, 1, 1]], boxes[:, [3, 3, 4, 4, 3]], boxes[:, [0] * 5]
            dots = "." if (boxes[:, 1] == boxes[:, 2]).all() else ""  # exact readings have no outline
            axes.plot(*map(strokes, outline), c=INK, lw=0.9, marker=dots, label="records")
        axes.set(xlabel=plain(first, 24), ylabel=plain(second, 24), zlabel="time" if scene.jumps else "step")
        axes.zaxis.labelpad = 12
        axes.locator_params(nbins=5)
        axes.tick_params(labelsize=9)
        axes.view_init(elev=22, azim=-58)
        legend_below(figure)
