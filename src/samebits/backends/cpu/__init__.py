"""The CPU backend: kernels written in `samebits.native`, and threads that run a whole pass without the GIL."""
