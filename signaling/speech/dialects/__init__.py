"""A module for each speech API that the server imitates."""
