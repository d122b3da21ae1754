"""The built-in engine: continuous batching over a KV cache. It needs torch."""
