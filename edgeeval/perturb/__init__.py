"""The four Chinese spelling patterns, and the spans that they change."""
