"""The audit in a browser."""
