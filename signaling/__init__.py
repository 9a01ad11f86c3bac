"""All that a client addresses over HTTP. No call logic."""
