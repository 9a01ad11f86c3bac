"""Calls: playout, turn-taking and transports. No routes, no tensors."""
