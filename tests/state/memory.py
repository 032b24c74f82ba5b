"""The four ways to write a memory, as the session layer composes them."""

from pydantic import create_model

from stateline.state.merge import ThreeWay, patched
from stateline.state.schema import MEMORY, as_schema


def model_of(annotation, default=..., **config):
    return create_model("Model", __config__=config, x=(annotation, default))


class Memory:
    def __init__(self, model=None, /, **initial):
        self.schema = as_schema(model)
        self.json = self.schema.check(patched({}, initial, MEMORY, self.schema.shape, reduce=False))

    def update(self, **patch):
        self.json = self.schema.check(patched(self.json, patch, MEMORY, self.schema.shape))
        return self.json

    def set(self, value):
        self.json = self.schema.check(self.schema.dump(value))
        return self.json

    def load(self):
        return self.schema.load(self.json)

    def race(self, edit, **patch):
        """Edit a draft while an update lands, then save it. Gives the clashes."""
        base, draft, three_way = self.json, self.load(), ThreeWay(True)
        edit(draft)
        edited = self.schema.check(self.schema.dump(draft))
        self.json = self.schema.check(three_way.merge(base, edited, self.update(**patch), self.schema.shape))
        return three_way.clashes
