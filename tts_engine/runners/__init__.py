"""Token runners that leave generation to another engine: an inference server, or TensorRT-LLM."""
