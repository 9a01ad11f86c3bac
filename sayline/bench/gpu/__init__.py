"""`sayline bench gpu`."""
