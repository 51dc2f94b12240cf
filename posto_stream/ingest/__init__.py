"""Transports, payload mapping, time and ordering."""
