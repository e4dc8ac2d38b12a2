"""Checks that kills, a full disk and a shared cache do not change what a run ends with."""
