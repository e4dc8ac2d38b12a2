"""GGUF files, built and run with llama.cpp."""
