"""Work on hints without training: generating, probing and selecting them, and curating problems."""
