"""A training run: its checks, its loop, the weight sync and checkpoints."""
