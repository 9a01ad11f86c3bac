"""Tells the caller from our own voice coming back."""
