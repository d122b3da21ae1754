"""Opens the trainer's sampler, and syncs weights to the inference service."""
