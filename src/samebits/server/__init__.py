"""HTTP around `openai_api`: routes, limits, streams and metrics."""
