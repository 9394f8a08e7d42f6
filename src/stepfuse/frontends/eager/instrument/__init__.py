"""Puts markers on the statements that run eager ops, by rewriting their syntax."""
