"""The state machine of a turn. `machine.py` is the place to start reading.

This package is pure: it has no asyncio, store, clock, random numbers or calls of the user's tools. Each function
reads a branch's document, or adds to a commit that is being built, so it can be run again after a lost race.
"""
