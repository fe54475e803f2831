"""What the verify and bench commands measure. Nothing here prints."""
