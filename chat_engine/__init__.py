"""A conversation in, a streamed reply out. Knows nothing of calls."""
