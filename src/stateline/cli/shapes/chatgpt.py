"""A conversation in ChatGPT's export. It is a tree, with a branch for each edit or regenerated reply."""

from collections import defaultdict

from stateline.cli.shapes.builder import Builder, Draft
from stateline.cli.shapes.item import Item
from stateline.state.results import result_value
from stateline.state.values import Json

_Nodes = dict[str, Item]


def read(conversation: Item, builder: Builder) -> None:
    """Read the branch that the user last saw. Each other one is kept beside the message that replaced it."""
    mapping = Item(conversation.take("mapping"), (*conversation.path, "mapping"))
    nodes = {id: Item(node, (*mapping.path, id)) for id, node in mapping.left.items()}
    parents = {id: node.text("parent") for id, node in nodes.items()}
    shown = _branch(conversation, parents)
    others = _other_branches(nodes, parents, shown)
    builder.asides += others[""]
    for id in shown:
        if message := nodes[id].take("message"):
            _message(Item(message, (*nodes[id].path, "message")), builder)
        builder.asides += others[id]


def _branch(conversation: Item, parents: dict[str, str]) -> list[str]:
    inner = set(parents.values())
    id = conversation.text("current_node") or next((id for id in reversed(parents) if id not in inner), "")
    if parents and id not in parents:
        conversation.refuse("must name a node of `mapping`", "current_node")
    branch: dict[str, None] = {}
    while id in parents and id not in branch:
        branch[id], id = None, parents[id]
    return [*reversed(branch)]


def _other_branches(nodes: _Nodes, parents: dict[str, str], shown: list[str]) -> dict[str, list[Json]]:
    """Return the nodes that are not shown, under the id of the shown node that their branch leaves."""
    forks = {id: id for id in shown}
    others = defaultdict(list)
    for id, node in sorted(nodes.items()):  # An editor may reorder the keys.
        trail, at = {id}, id
        while at not in forks and (at := parents.get(at, "")) and at not in trail:
            trail.add(at)
        forks |= dict.fromkeys(trail, forks.get(at, ""))
        if forks[id] != id and node.left.get("message"):
            others[forks[id]].append({"type": "other_branch", "id": id, "parent": parents[id], **node.rest()})
    return others


def _message(item: Item, builder: Builder) -> None:
    author, content = item.child("author"), item.child("content")
    role, kind = author.text("role"), content.kind("content_type")
    if kind == "reasoning_recap":  # This only says how long the model thought.
        builder.aside(item)
        return
    draft = Draft(role, item.path)
    _content(content, draft)
    recipient = item.text("recipient")
    if role == "tool":
        added = builder.result(item, None, author.text("name"))
    elif draft.parts or draft.fields or role == "user":
        added = _added("system" if kind.endswith("editable_context") else role, item, builder)
    else:  # Most conversations open with a hidden message that has no text.
        builder.aside(item)
        return
    added.think(draft.fields.get("reasoning_content", ""))
    if role == "assistant" and recipient not in ("", "all"):
        text = "".join(part["text"] for part in draft.parts)
        builder.call(
            added, None, recipient, text if isinstance(result_value(text), dict) else {"input": text}
        )
    else:
        added.parts = draft.parts
    added.keep(item)


def _added(role: str, item: Item, builder: Builder) -> Draft:
    """Return a new message, unless this is the reply that the reasoning before it belongs to."""
    last = builder.drafts[-1] if builder.drafts else None
    if last and last.role == role == "assistant" and not last.parts and not last.calls:
        last.asides += [*filter(None, [last.metadata]), *builder.asides]
        last.metadata, builder.asides = {}, []
        return last
    return builder.add(role, item)


def _content(content: Item, draft: Draft) -> None:
    """Add the text. Images and audio are only pointers to other files of the export, and stay as metadata."""
    for part in content.children("parts"):
        part.kind("type"), part.kind("content_type")
        draft.say(part.text("text"))
    for key in ("text", "result", "user_profile", "user_instructions", "model_set_context"):
        draft.say(content.text(key))
    for thought in content.children("thoughts"):
        draft.think(thought.text("content"))
