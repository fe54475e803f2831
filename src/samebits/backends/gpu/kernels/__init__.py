"""Triton kernels. Shapes are run-time arguments, so a model runs the very binaries that the self-check has run.

A buffer arrives as its address and its stride. `count` points to the number of live rows, since a graph is replayed
for any number up to its size. `SM` is an NVIDIA chip's generation, and 0 elsewhere.
"""
