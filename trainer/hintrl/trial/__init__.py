"""`hintrl doctor --train`: a whole run of a tiny model, and checks of what it did."""
