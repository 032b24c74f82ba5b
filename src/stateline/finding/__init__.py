"""Finding sessions by their values and messages by their words, and adding up what they cost."""
