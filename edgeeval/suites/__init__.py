"""Files to Items, and Items to the text that a model is sent."""
