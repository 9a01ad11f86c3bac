"""Codecs, resampling and voice detection."""
