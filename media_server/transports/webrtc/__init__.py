"""The WebRTC transport: the only code that knows aiortc."""
