"""Turns training samples into new weights, on one or more ranks."""
