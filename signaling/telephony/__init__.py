"""Calls from telephone carriers: their webhooks, and the WebSockets that carry the audio."""
