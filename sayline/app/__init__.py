"""Assembles a server from its settings, and runs its child processes."""
