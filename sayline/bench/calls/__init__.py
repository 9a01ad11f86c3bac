"""`sayline bench calls`."""
