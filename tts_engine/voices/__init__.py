"""Registered voices: their store, and the library that speaks with them."""
