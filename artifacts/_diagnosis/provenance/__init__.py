"""Where a value came from: its op, line, setting or batch. Answers are data, never sentences."""
