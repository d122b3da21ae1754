"""Grades Python programs by their tests, in a sandbox."""
