"""Reaches the engines' workers from a media process. Start reading at `EngineClient`."""
