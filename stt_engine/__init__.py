"""Speech in, text out. Knows nothing of calls."""
