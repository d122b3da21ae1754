"""What is measured of a step, from its groups and the learner's log-probs."""
