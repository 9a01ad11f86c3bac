"""`sayline bench isolation`."""
