"""Loads any causal model of transformers, and runs it on sequences packed into a prefix tree. It needs torch."""
