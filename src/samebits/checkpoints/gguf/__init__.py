"""GGUF files, as llama.cpp writes them, turned back into the config and the tensors that they were made from."""
