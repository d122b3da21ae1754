"""Scores a model on test sets. Nothing here can reach a hint."""
