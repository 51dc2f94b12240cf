"""Which trajectories, and so which hidden values, explain a log."""
