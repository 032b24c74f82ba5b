"""The shapes of conversation that `import` reads. Each has a module, whose `read` adds to a `Builder`.

The shape is told for each message by itself, since real files mix them. Whatever a reader does not take
from its `Item` becomes metadata, so nothing is lost when a shape gains a key.
"""

from collections.abc import Callable

from stateline.cli.shapes import (
    adk,
    anthropic,
    blocks,
    chat,
    chatgpt,
    langchain,
    pydantic_ai,
    responses,
    sharegpt,
)
from stateline.cli.shapes.builder import ASIDE, Builder
from stateline.cli.shapes.item import Item
from stateline.sessions.archive import Conversation
from stateline.state.errors import StateValidationError, suggest
from stateline.state.values import Json, Path, dotted

KNOWN = (
    "The shapes that can be imported are OpenAI chat and Responses, Anthropic, LangChain, pydantic-ai,"
    " ADK sessions, ShareGPT, ChatGPT's export, and `export --format log`"
)

# The first that recognises a message reads it. Chat asks for the least, so it comes last.
_READERS: list[tuple[Callable[[dict[str, Json]], bool], Callable[[Item, Builder], None]]] = [
    (module.recognises, module.read)
    for module in (pydantic_ai, adk, langchain, sharegpt, responses, anthropic, chat)
]
_LISTS = ("messages", "conversations", "conversation", "items", "events")


def is_message(value: Json) -> bool:
    return isinstance(value, dict) and "messages" not in value and any(test(value) for test, _ in _READERS)


def conversation(value: Json, path: Path = ()) -> Conversation:
    """Read an object that holds a conversation, or a bare list of messages. `path` names it in errors."""
    builder = Builder()
    if isinstance(value, list):
        _messages(value, path, builder)
        id, metadata = None, {}
    elif isinstance(value, dict):
        item = Item(value, path)
        _body(item, builder)
        id = _id(item, is_chatgpt="mapping" in value and "messages" not in value)
        metadata = _metadata(item)
    else:
        problem = f'must be a conversation such as {{"id": "a", "messages": […]}}. {KNOWN}'
        raise StateValidationError.at(dotted(path), problem)
    messages = builder.messages()
    return Conversation.of(id, messages, metadata | ({ASIDE: builder.asides} if builder.asides else {}), path)


def _body(item: Item, builder: Builder) -> None:
    left = item.left
    key = (
        "messages" if "messages" in left else next((k for k in _LISTS if isinstance(left.get(k), list)), None)
    )
    if key:
        _system(item, "system", builder)
        _messages(item.take(key), (*item.path, key), builder)
    elif isinstance(left.get("mapping"), dict):
        chatgpt.read(item, builder)
    elif _is_responses_body(left):
        if isinstance(listed := left.get("instructions"), list) and any(map(is_message, listed)):
            _messages(item.take("instructions"), (*item.path, "instructions"), builder)
        _system(item, "instructions", builder)
        if isinstance(left.get("input"), str):
            builder.add("user", item).say(item.text("input"))
        for key in ("input", "output"):
            if isinstance(left.get(key), list):
                _messages(item.take(key), (*item.path, key), builder)
    else:
        for key in left:
            if hint := suggest(key, ["messages"], cutoff=0.8):
                item.refuse(f"is not a key of a conversation{hint}. {KNOWN}", key)
        item.refuse(f"is missing. {KNOWN}", "messages")


def _is_responses_body(left: dict[str, Json]) -> bool:
    """Data sets have `input` and `output` too, as plain text."""
    asks = isinstance(left.get("input"), str) and "model" in left and "output" not in left
    return asks or isinstance(left.get("input"), list) or isinstance(left.get("output"), list)


def _system(item: Item, key: str, builder: Builder) -> None:
    """Make a message of a system prompt that stands beside the messages."""
    prompt = item.left.get(key)
    if prompt and (isinstance(prompt, str) or blocks.types({"content": prompt})):
        holder = Item({key: item.take(key)}, item.path)
        blocks.content(draft := builder.add("system", holder), holder, key)
        draft.keep(holder)


def _messages(values: Json, path: Path, builder: Builder) -> None:
    if not isinstance(values, list):
        raise StateValidationError.at(dotted(path), f"must be a list of messages. {KNOWN}")
    for index, value in enumerate(values):
        read = next((read for test, read in _READERS if isinstance(value, dict) and test(value)), None)
        if read is None:
            problem = f'must be a message such as {{"role": "user", "content": "…"}}. {KNOWN}'
            raise StateValidationError.at(dotted((*path, index)), problem)
        read(Item(value, (*path, index)), builder)


def _id(item: Item, *, is_chatgpt: bool) -> Json:
    for key in item.left if "id" not in item.left else ():
        if key.strip().lower() == "id":
            item.refuse("is not a key of a conversation (did you mean 'id'?)", key)
    return item.take("id", "conversation_id") if is_chatgpt else item.take("id")


def _metadata(item: Item) -> dict[str, Json]:
    """Return `metadata`, and every key that has no other place, such as `title` or `tools`."""
    given = item.take("metadata")
    if not isinstance(given, dict | None):
        item.refuse("must be an object", "metadata")
    for key, value in item.left.items():
        if given and given.get(key, value) != value:
            item.refuse("has another value in `metadata`, where it would be kept", key)
    return (given or {}) | item.left
