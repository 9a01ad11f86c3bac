"""Tells from the words whether a caller has finished, and so how long to wait. No I/O, no clock."""
