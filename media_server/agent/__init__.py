"""The voice agent: a caller's words, a chat model, and what was heard of its replies."""
