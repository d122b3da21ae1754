"""The built-in engine, which samples from any causal model of transformers. It needs torch."""
