"""The SIP transport: the only code that knows aiosipua and aiortp."""
