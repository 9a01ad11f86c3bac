"""Speech over HTTP and WebSockets: one request type, and a translator for each dialect."""
