"""Schedules a loaded model's work, and turns its audio into chunks."""
