"""A run's settings, the table of methods, and the loading of TOML files."""
