"""Judges that label replies, and the broken-reply detector."""
