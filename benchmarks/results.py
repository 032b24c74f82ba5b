"""Adding a section's figures to the results, which may hold those of an earlier run."""

from benchmarks.workload import Json


def record(results: Json, section: str, database: str, figures: Json | list[Json]) -> None:
    """New figures replace the same ones of an earlier run, and leave the others."""
    saved = results.setdefault(section, {})
    earlier = saved.get(database)
    if section == "turns":
        rows = {name: row | {"run": len(results["runs"])} for name, row in figures["contenders"].items()}
        kept = earlier["contenders"] if earlier and earlier["turns"] == figures["turns"] else {}
        figures = figures | {"database": database, "contenders": kept | rows}
    elif section == "safety":
        figures = (earlier or {}) | figures
    elif section == "scale":
        figures = list({pair["key"]: pair for pair in [*(earlier or []), *figures]}.values())
    saved[database] = figures
