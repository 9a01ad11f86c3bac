"""Calls whose audio goes over a WebSocket: those of carriers, and of plain clients."""
