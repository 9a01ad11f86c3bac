"""Logging: its set-up, the ids on each line, and redaction."""
