"""SNAC, decoded as a stream."""
