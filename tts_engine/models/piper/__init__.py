"""Piper voices on the CPU, streamed in chunks."""
