"""`hintrl doctor`: checks of the machine and the services, and a whole run of a tiny model."""
