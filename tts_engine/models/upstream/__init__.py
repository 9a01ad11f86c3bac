"""Speech servers that somebody else runs, as back ends."""
