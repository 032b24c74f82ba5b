"""What a model is sent: the window of messages, summaries, and the schema of a typed answer."""
