"""Run seeded schedules, and print what they injected, or the first that fails."""

import argparse
import contextlib
import gc
import sys
import time
import traceback
from collections import Counter
from multiprocessing import Pool

from tests.simulation.schedule import Failure, simulate

BATCH = 200


def run(seeds):
    """Return the counts of these schedules, and the report of the first that fails, if any."""
    counts = Counter()
    try:
        for seed in seeds:
            counts.update(simulate(seed))
    except Failure as failure:
        cause = "".join(traceback.format_exception(failure.__cause__))
        return (
            counts,
            f"{cause}\n{failure}\nTo repeat it: python -m tests.simulation --seeds 1 --first {seed}",
        )
    return counts, None


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, required=True, help="how many schedules to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args(arguments)
    gc.freeze()  # Or each full collection would walk all that is imported.
    seeds, total, began = range(options.first, options.first + options.seeds), Counter(), time.monotonic()
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    with Pool(options.processes) if options.processes > 1 else contextlib.nullcontext() as pool:
        for counts, report in pool.imap(run, batches) if pool else map(run, batches):
            if report:
                print(report)
                return 1
            total.update(counts)
    for event, count in sorted(total.items()):
        print(f"{count:12,}  {event}")
    print(f"No promise was broken in {len(seeds):,} schedules, in {time.monotonic() - began:.0f} s.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
