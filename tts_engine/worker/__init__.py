"""An engine in a process of its own, reached by one WebSocket per utterance."""
