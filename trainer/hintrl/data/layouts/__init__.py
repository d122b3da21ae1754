"""Turns a row into a problem, whichever columns its publisher chose."""
