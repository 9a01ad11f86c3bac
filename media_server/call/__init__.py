"""A call, its messages, its limits, and its interface to a transport."""
