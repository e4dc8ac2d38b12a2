"""Turns a stored run into a Summary, reports and exported rows. Nothing here loads a model."""
