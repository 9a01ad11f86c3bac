"""OpenAI's Realtime API, translated onto a call and its agent."""
