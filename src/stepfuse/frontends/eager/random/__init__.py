"""Random draws inside a trace, on the streams that eager code would use."""
