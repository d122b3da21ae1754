"""From a problem to graded groups: prompts, guidance and the two-stage rollout."""
