"""The public API as lines of text. After adding to it: `uv run python -m tests.compatibility.surface`."""

import dataclasses
import enum
import inspect
from importlib import import_module
from pathlib import Path

import typer

import stateline
from stateline.cli.app import app
from stateline.server import create_app
from stateline.testing import ScriptedModel

PINNED = Path(__file__).with_name("api.txt")
MODULES = ("flowise", "langgraph", "mcp", "models", "otel", "server", "stores", "temporal", "testing")
# The runtime's own layers use these, and no page of the manual offers them.
INTERNAL_MEMBERS = ("pack", "unpack", "templates", "place", "at")
INTERNAL_CONSTRUCTORS = (
    "AgentGraph",
    "Context",
    "Draft",
    "Server",
    "Session",
    "Tool",
    "StateValidationError",
)


def surface():
    names = [
        line for module in ("stateline", *(f"stateline.{m}" for m in MODULES)) for line in _names(module)
    ]
    return [*names, *_commands(), *_routes()]


def _names(module):
    for name in import_module(module).__all__:
        value, path = getattr(import_module(module), name), f"{module}.{name}"
        if module != "stateline" and getattr(stateline, name, None) is value:
            yield path
        elif inspect.isclass(value):
            yield from _class(path, value)
        else:
            yield path + (_signature(value) if inspect.isfunction(value) else "")


def _class(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("stateline")]
    members = {name: member for base in reversed(ours) for name, member in vars(base).items()}
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{name}" for name in cls.__members__)
        return
    init = members.get("__new__" if issubclass(cls, tuple) else "__init__")
    init = None if cls.__name__ in INTERNAL_CONSTRUCTORS else getattr(init, "__func__", init)
    yield path + (
        _signature(init) if inspect.isfunction(init) and not cls.__dict__.get("_is_protocol") else ""
    )
    fields = {field.name: None for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}
    for name, member in sorted((members | fields).items()):
        member = getattr(member, "__func__", member)
        if not name.startswith(("_", "test_")) and name not in INTERNAL_MEMBERS:
            yield f"{path}.{name}" + (_signature(member) if inspect.isfunction(member) else "")


def _signature(function):
    """Without annotations, and with only those defaults that read the same in every run."""

    def bare(parameter):
        simple = parameter.default is parameter.empty or isinstance(
            parameter.default, int | float | str | None
        )
        default = parameter.default if simple and len(repr(parameter.default)) < 60 else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([bare(p) for p in parameters if p.name not in ("self", "cls", "_cls")]))
    return text.replace("Ellipsis", "…") + " async" * inspect.iscoroutinefunction(function)


def _commands():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        yield " ".join(["stateline", name, *("|".join(parameter.opts) for parameter in command.params)])


def _routes():
    paths = create_app(stateline.Agent(model=ScriptedModel([]), store=":memory:")).openapi()["paths"]
    for path, methods in sorted(paths.items()):
        for method, route in sorted(methods.items()):
            named = [
                parameter["name"] for parameter in route.get("parameters", ()) if parameter["in"] != "path"
            ]
            yield " ".join([method.upper(), path, *sorted(named)])


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", encoding="utf-8")
