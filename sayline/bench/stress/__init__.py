"""`sayline bench soak` and `overload`."""
