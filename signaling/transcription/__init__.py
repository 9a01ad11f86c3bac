"""The route that transcribes files."""
