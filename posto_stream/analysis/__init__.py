"""Offline questions about a model or a recording."""
