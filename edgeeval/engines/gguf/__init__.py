"""Model folders to GGUF files, and what those files really hold."""
