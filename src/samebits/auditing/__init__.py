"""Finds why the outputs of another stack differ, and whether that is rounding or a fault."""
