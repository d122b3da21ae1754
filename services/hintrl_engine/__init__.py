"""The model wrapper and the decoders, which the learner and the inference service both use."""
