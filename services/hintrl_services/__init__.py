"""The reward, hint and inference services."""
