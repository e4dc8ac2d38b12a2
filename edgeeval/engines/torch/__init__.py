"""The reference: the model's own weights under Transformers."""
