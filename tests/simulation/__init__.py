"""A seeded simulation of the turns' state machine, with no asyncio, threads or real time.

`schedule.py` is the place to start reading. The state machine, the flow planner, the log, rewinds and forks
are the real ones. `driver.py` and `client.py` stand in for their namesakes in `stateline.runtime`, so a
change to the order of commits there must be made here too.
"""
