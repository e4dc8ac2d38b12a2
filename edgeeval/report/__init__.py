"""What a run's store says, as a Summary, as text and as rows. Nothing here loads a model."""
