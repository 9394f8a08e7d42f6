"""Chooses between the host and a GPU, and keeps each variable where its steps run."""
