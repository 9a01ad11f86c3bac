"""The rules by which Whisper is prompted, decoded and corrected."""
