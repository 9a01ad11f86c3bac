"""Reaches the engines' workers from a media process: routing, pooling and resuming."""
