"""Gives every command its grader: the user's own function, or else the reward service."""
