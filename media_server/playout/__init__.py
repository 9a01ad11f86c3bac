"""A call's outgoing speech, from `say` to packets of audio."""
