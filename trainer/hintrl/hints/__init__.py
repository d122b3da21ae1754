"""Generates, probes and selects hints, and curates problems, all without training."""
