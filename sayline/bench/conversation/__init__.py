"""`sayline bench conversation`."""
