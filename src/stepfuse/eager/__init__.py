"""Eager code: library calls and runs of the user's statements, traced under guards."""
