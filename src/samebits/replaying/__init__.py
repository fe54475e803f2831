"""Checks that a stored result is what its model, input and seed give. Results are untrusted input."""
