"""Traces through installed packages, whose Python runs for real on symbolic tensors."""
