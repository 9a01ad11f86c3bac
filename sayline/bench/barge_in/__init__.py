"""`sayline bench barge-in`."""
