"""PCM, and the ways to resample and decode it."""
