"""Advantages, losses and Affinity, as pure tensor functions."""
