"""The public Python interface: `load` and what it returns."""
