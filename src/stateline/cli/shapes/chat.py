"""OpenAI's chat messages, which are Stateline's own form. So their content is passed on as it is."""

from stateline.cli.shapes import blocks
from stateline.cli.shapes.builder import ROLES, Builder, Draft
from stateline.cli.shapes.item import Item, as_text
from stateline.state.errors import suggest
from stateline.state.messages import MESSAGE_KEYS
from stateline.state.values import Json

_SAYS_SOMETHING = ("content", "tool_calls", "function_call", "refusal", "audio")


def recognises(value: dict[str, Json]) -> bool:
    """A role beside only foreign keys, such as `parts` or `text`, is a message of some other shape."""
    if not value.keys().isdisjoint(_SAYS_SOMETHING):
        return "role" in value or "content" in value
    foreign = [key for key in value if key not in MESSAGE_KEYS and value[key] is not None]
    return "role" in value and (not foreign or any(suggest(key, ["content"], cutoff=0.85) for key in foreign))


def read(item: Item, builder: Builder) -> None:
    given = item.text("role")
    role = ROLES.get(given, given)
    _refuse_misspelt_keys(item, role, given)
    content, name = item.take("content"), item.take("name") or None
    if role == "tool":
        if given == "function" and builder.drafts:
            _upgrade_function_call(builder, builder.drafts[-1])
        draft = builder.result(item, item.take("tool_call_id"), name, hint=item.left.get("tool_name"))
        content = content if blocks.are_blocks(content) else as_text(content)
    else:
        draft = builder.add(role, item)
    for call in item.children("tool_calls"):
        _call(call, draft, builder)
    # Some databases number their rows. Such a number is no message id, and stays as metadata.
    own = [key for key in item.left if key in MESSAGE_KEYS and key != "metadata"]
    draft.fields |= {key: item.take(key) for key in own if key != "id" or isinstance(item.left[key], str)}
    draft.fields |= {"content": content, "name": name}
    draft.keep(item)


def _call(call: Item, draft: Draft, builder: Builder) -> None:
    """Add a call. Chat templates and LangChain write its name and arguments without a `function`."""
    kind, _ = call.take("type"), call.take("index")
    body = call.child("function", "custom") if call.left.get(call.key("function", "custom")) else call
    # A custom tool's input is free text, and a call's arguments are an object.
    arguments = {"input": body.take("input")} if kind == "custom" else body.take("arguments", "args")
    builder.call(draft, call.take("id"), body.take("name"), arguments)


def _refuse_misspelt_keys(item: Item, role: str, given: str) -> None:
    """Other keys become metadata, where a misspelt `content` or `tool_calls` would go unnoticed."""
    wanted = ["content", *{"assistant": ["tool_calls"], "tool": ["tool_call_id"]}.get(role, ())]
    missing = [key for key in wanted if key not in item.left] + ([] if given else ["role"])
    for key, value in item.left.items():
        if key not in MESSAGE_KEYS and value and (hint := suggest(key.strip(), missing, cutoff=0.85)):
            item.refuse(f"is not a key of a message{hint}", key)


def _upgrade_function_call(builder: Builder, reply: Draft) -> None:
    """Before `tool_calls` a reply had one `function_call`, which a `function` message answered."""
    if isinstance(reply.fields.get("function_call"), dict) and not reply.calls:
        function = Item(reply.fields.pop("function_call"), reply.path)
        builder.call(reply, None, function.take("name"), function.take("arguments"))
        reply.keep(function)
