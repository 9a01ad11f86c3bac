"""Runs models on the CPU: ONNX graphs, their sessions, and a cache of converted checkpoints."""
