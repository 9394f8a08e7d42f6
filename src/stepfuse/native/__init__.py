"""Compiling graphs, and running them as native programs."""
