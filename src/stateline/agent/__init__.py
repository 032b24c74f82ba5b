"""The turn loop, and the tools that it runs."""
