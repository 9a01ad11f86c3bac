"""Sayline: a realtime voice-agent media server. Its public surface is in docs/, not here."""
