"""Runs a config many times over settings and seeds, and compares the runs with the seed as the unit."""
