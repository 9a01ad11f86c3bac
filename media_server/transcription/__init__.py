"""Transcribes whole files."""
