"""The log of a branch: its format, how it is read and written, and how its commits are heard."""
