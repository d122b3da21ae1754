"""Starts the services that a run needs, and connects to them."""
