"""The reward service: does a completion end in the gold answer?"""
