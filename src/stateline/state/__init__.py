"""Pure values and rules, with no I/O: messages, reducers, merging, diffs, schemas and errors."""
