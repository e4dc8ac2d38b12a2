"""Plans each command and drives the stages through it."""
