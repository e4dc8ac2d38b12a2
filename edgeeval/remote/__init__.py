"""The HTTP client and the OpenAI-compatible chat API that judges and devices share."""
