"""Pictures of events and plain arrays. They may be drawn from any thread."""

from posto_stream.publish.plots.space import save_pair_plot
from posto_stream.publish.plots.timeline import Scene, save_counterexample_plot, save_state_plot

__all__ = ["Scene", "save_counterexample_plot", "save_pair_plot", "save_state_plot"]
