"""Cuts a function that cannot be one program into regions, and runs the pieces."""
