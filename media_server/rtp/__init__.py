"""RTP, its codecs and its packet clock, for WebRTC and SIP alike."""
