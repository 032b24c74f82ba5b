"""The runtime performs what the state machine in `turns` decides, and does all of the waiting and I/O."""
