"""The SIP transport: the only code that knows aiosipua."""
