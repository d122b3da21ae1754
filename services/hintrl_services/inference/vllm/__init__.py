"""The back end that fronts vLLM servers. It speaks HTTP to them, and imports nothing of theirs."""
