"""`sayline bench barge-in`: plays recordings over the voice, in real WebRTC calls."""
