"""The HTTP routes. Those in `reading.py` need only a `Sessions`, and the others need an agent."""
