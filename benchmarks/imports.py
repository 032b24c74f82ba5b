"""How long each contender takes to import, in a new process with its bytecode cached."""

from collections.abc import Mapping

from benchmarks import environments
from benchmarks.contenders import Entry
from benchmarks.timing import medians

PYDANTIC = "import pydantic\nclass Memory(pydantic.BaseModel):\n    name: str = ''"
_TIMED = "import time\nstart = time.perf_counter()\n{}\nprint((time.perf_counter() - start) * 1000)"


def measure(entries: Mapping[str, Entry], repeats: int) -> dict[str, float]:
    programs = {name: (entry.peer, entry.commit, entry.imports) for name, entry in entries.items()}
    programs["pydantic"] = False, None, PYDANTIC
    distinct = {program: program for program in programs.values()}
    medians(distinct, 1, _time)  # This writes the bytecode.
    times = medians(distinct, repeats, _time)
    return {name: times[program] for name, program in programs.items()}


def _time(program: tuple[bool, str | None, str], _: int) -> float:
    peer, commit, code = program
    return float(environments.run(peer, "-c", _TIMED.format(code), commit=commit).split()[-1])
