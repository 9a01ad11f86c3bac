"""Calls that come over a WebSocket: from carriers, and from plain clients."""
