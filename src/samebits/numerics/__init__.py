"""The arithmetic that every backend follows. docs/numerics.md is its description."""

NUMERICS_VERSION = 1
