"""Writes quantised models. Nothing here has to be exact: the saved codes are the model."""
