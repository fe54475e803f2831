"""Machine code from Python: a small vector language over llvmlite, its compiler and its cache."""
