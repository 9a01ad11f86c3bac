"""The neural networks that several models share, and how they are run on a GPU."""
