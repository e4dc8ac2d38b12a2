"""The published benchmarks: where they come from, and how each becomes Items."""
