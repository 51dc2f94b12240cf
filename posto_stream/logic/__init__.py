"""Temporal formulas and their robustness."""
