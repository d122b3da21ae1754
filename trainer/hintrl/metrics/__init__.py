"""A step's measurements, from its groups and the learner's log-probs."""
