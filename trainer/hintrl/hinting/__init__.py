"""Fills the hint store ahead of a run."""
