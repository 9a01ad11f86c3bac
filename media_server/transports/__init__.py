"""Each way that a caller can connect. Each implements `CallLeg`."""
