"""`sayline doctor`."""
