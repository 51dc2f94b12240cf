"""Sinks, metrics, the terminal view and plots. Sees only events."""
