"""Orpheus: a Llama that writes SNAC codes."""
