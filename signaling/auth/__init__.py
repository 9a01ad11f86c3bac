"""Who may use the server: keys, tokens and rate limits."""
