"""A package for each kind of speech model or server. Each gives the engine a `Backend`."""
