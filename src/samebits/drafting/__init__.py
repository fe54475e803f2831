"""Guesses at the next tokens. The engine keeps a guess only where it is the model's own pick, so none can be wrong."""
