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
        lines = self.path.read_text().splitlines()
        return [json.loads(x[:-1])[1] for x in lines if x.startswith(f'["{kind}"') and x.endswith("}];")]

    def effects(self):
        return [effect["tag"] for effect in self["effect"]]
