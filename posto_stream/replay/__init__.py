"""Recordings in and out, pacing and the log generator."""
