"""The state machine of a turn. `machine.py` is the place to start reading.

This package is pure: it uses no asyncio, store, clock or random numbers, and runs no tool. Each function
reads a branch's document, or adds to a commit that is being built, so it can be run again after a lost race.
"""
