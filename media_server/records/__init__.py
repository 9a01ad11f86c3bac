"""Records calls: a stereo WAV file each, with its events beside it."""
