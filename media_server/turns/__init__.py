"""Turn-taking: decides from the caller's audio when to pause, cancel and answer."""
