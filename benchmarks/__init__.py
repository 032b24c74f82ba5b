"""Stateline beside its peers, and at ten times the usual sizes. Run `python -m benchmarks --help`."""
