"""Probabilities, threshold tests and expected values, by simulation."""
