"""Where samples come from, and how the weights get there."""
