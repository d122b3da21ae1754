"""Process plumbing that knows nothing of RL: atomic files, the background loop, signals and progress."""
