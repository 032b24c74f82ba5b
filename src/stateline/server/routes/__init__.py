"""The routes. Those of `reading.py` need only sessions; the others need an agent."""
