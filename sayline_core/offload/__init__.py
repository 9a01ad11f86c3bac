"""Keeps work on uploaded files out of the process that carries calls."""
