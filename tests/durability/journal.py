"""What happened in the world, kept outside the store: tools' effects, and what callers were told."""

import json
import os
from pathlib import Path


class Journal:
    """A file of JSON lines. Each is one `write` in append mode, so processes neither mix nor lose them."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, kind, **fields):
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            # The newline comes first, so that a line that a kill cut short spoils no other.
            os.write(file, b"\n" + json.dumps([kind, fields]).encode() + b";")
        finally:
            os.close(file)

    def __getitem__(self, kind):
        return self.since(0, kind)

    def since(self, offset, kind):
        """The entries of one kind from this byte on."""
        with self.path.open() as file:
            file.seek(max(offset, 0))
            lines = (line.rstrip("\n") for line in file if line.startswith(f'["{kind}"'))
            return [json.loads(line[:-1])[1] for line in lines if line.endswith("}];")]

    @property
    def size(self):
        return self.path.stat().st_size

    def effects(self):
        return [effect["tag"] for effect in self["effect"]]
