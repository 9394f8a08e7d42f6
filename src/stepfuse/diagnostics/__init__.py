"""What stepfuse tells the user: the report, `--explain`, `--verify` and `why`."""
