"""`sayline bench fleet`."""
