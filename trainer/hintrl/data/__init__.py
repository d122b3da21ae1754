"""Reads, checks, splits and orders the problems."""
