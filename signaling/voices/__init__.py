"""The routes that register and list voices."""
