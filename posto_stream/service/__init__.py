"""Configuration, wiring, queues, checkpoints and fleets."""
