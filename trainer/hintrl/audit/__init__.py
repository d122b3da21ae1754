"""Every group, rollout and metric, in SQL."""
