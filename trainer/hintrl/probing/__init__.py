"""Tries hints on a model without training it: to learn whether they help, and which is best."""
