"""Eager code: hot statements and library calls are traced under guards, and then compiled."""
