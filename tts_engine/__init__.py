"""Text in, PCM out. Knows nothing of calls."""
