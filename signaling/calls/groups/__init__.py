"""Gives each call to one member of each group of back ends, and to another if that is lost."""
