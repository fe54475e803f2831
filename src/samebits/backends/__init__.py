"""Backends run Programs. `reference` is the specification, and every other gives its bits."""
