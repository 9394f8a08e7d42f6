"""What `stepfuse.enable` does: it checks the versions, and patches each library once imported."""
