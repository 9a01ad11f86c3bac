"""The registry of speech engines, and a module for each that fetches and loads its model."""
