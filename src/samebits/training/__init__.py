"""Tunes a model so that Jacobi decoding needs fewer passes, by the recipe of Consistency LLM."""
