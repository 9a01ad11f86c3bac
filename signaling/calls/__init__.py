"""The routes that open, control and follow calls."""
