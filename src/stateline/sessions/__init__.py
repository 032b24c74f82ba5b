"""The write path, and everything that reads a session's log."""
