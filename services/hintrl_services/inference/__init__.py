"""The inference service, which samples from the policy and takes its weight updates."""
