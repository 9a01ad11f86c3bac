"""Qwen3-TTS voice cloning, through the `faster-qwen3-tts` package."""
