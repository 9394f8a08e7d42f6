"""Runs finished traces in place of their statements, and decides when to trace."""
