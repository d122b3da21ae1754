"""Reads the audit: finds runs, summarises, exports and verifies them."""
