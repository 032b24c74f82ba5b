"""What JSON drops of a container: a deque's bound, a defaultdict's factory and an OrderedDict's order.

The field's default supplies the first two. The order is stored, as the order of the object's keys.
"""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from operator import is_
from typing import Any

from pydantic import BaseModel

from stateline.state.root_models import is_root_model
from stateline.state.shape import Shape
from stateline.state.values import Json


def restored(value: Any, shape: Shape) -> Any:
    """Make each container in a value that was just loaded like its field's default. This works in place."""
    if not shape.has_templates:
        return value
    if is_root_model(value):
        vars(value)["root"] = restored(value.root, shape)
        return value
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        for name, field in shape.of_class(type(value)).fields.items():
            if field.has_templates:
                object.__setattr__(value, name, restored(getattr(value, name), field))
    elif isinstance(value, dict):
        for key, item in value.items():
            value[key] = restored(item, shape.variant(value).child(key))
    elif isinstance(value, list | deque):
        items = [restored(item, shape.items) for item in value]
        value.clear()
        value.extend(items)
    elif isinstance(value, tuple):
        for item in value:
            restored(item, shape.items)
    return _like(value, shape)


def _like(value: Any, shape: Shape) -> Any:
    template = shape.template
    if isinstance(template, deque) and (type(value) is deque or (type(value) is list and shape.is_untyped)):
        return deque(value, template.maxlen)
    if isinstance(template, defaultdict) and type(value) in (dict, defaultdict):
        return defaultdict(template.default_factory, value)
    return Counter(value) if isinstance(template, Counter) and type(value) is dict else value


def with_order(value: Json, shape: Shape) -> Json:
    """Turn the objects whose order is state into OrderedDicts, which tells `same` and `diff` to heed it."""
    if not (shape.has_order and isinstance(value, dict | list)):
        return value
    if isinstance(value, list):
        items = [with_order(item, shape.items) for item in value]
        return value if all(map(is_, items, value)) else items
    member = shape.variant(value)
    fields = {key: with_order(item, member.child(key)) for key, item in value.items()}
    kind = OrderedDict if shape.holds(OrderedDict) else dict
    return value if type(value) is kind and all(map(is_, fields.values(), value.values())) else kind(fields)
