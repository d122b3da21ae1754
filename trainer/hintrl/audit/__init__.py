"""Stores every group, rollout and metric in SQL."""
