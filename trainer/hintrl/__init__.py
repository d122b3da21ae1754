"""Reinforcement learning with hints."""
