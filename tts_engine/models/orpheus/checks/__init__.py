"""Checks and times the model at start-up."""
