"""The frozen data that a step passes along: problems, groups of rollouts, and training samples."""
