"""Chooses between the CPU and a GPU, and reaches variables that live on another device."""
