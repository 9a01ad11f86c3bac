"""Checks whether this machine can run Orpheus, before anything large is installed or downloaded.

run.py imports this package before it has installed anything, so it needs only the standard library.
"""
