"""Shows the audit in a browser."""
