"""Advantages, losses and Affinity, as pure functions."""
