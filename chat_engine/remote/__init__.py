"""The client of a chat server with OpenAI's API."""
