"""The log of a branch: its format, how it is read, the one way to write to it, and how to hear its commits."""
