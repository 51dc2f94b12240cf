"""Sampling, evidence and incidents, with no I/O and no clock."""
