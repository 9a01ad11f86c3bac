"""Makes the several processes behind one port answer as one server."""
