"""The ready tool `recall`, by which a model looks up what its user said in other sessions."""

import contextlib
from dataclasses import replace

from stateline.finding import words
from stateline.finding.search import Hit, Shown, search
from stateline.log.ledger import Ledger, Ref
from stateline.sessions.masked import mask_for
from stateline.state.errors import SessionNotFoundError
from stateline.state.messages import Message
from stateline.state.shown import shown_message
from stateline.tools.context import Context
from stateline.tools.tool import tool

_HITS = 8
_HIT_CHARACTERS, _NEIGHBOUR_CHARACTERS = 600, 300
_NEIGHBOUR_REACH = 4
"""How many slots back to look for a neighbour, past those that are empty or hidden."""


@tool(idempotent=True)
async def recall(ctx: Context, query: str) -> str:
    """Search your earlier conversations with this user. It gives dated excerpts, best match first.

    Args:
        query: The words to look for, such as names, ids or topics.
    """
    ledger, state, filled_tools = ctx.agent.sessions.ledger, ctx.state, ctx.agent.graph.filled_tools

    def shown(message: Message) -> Message | None:
        """Leave out this tool's own calls and results, which only repeat what it finds elsewhere."""
        seen = shown_message(message, filled_tools)
        if not seen or (seen.role == "tool" and seen.name == "recall"):
            return None
        seen = replace(seen, tool_calls=tuple(call for call in seen.tool_calls if call.name != "recall"))
        return seen if seen.text or seen.tool_calls else None

    only, without = (state.session_id, None) if state.owner is None else (None, state.session_id)
    hits = await search(
        ledger, query, limit=_HITS, owner=state.owner, only=only, without=without, shown=shown
    )
    excerpts = await ledger.readers.run(_excerpts, ledger, state.owner, hits, shown, query)
    return "\n\n".join(excerpts) or "Nothing was found. Other words may help."


def _excerpts(ledger: Ledger, owner: str | None, hits: list[Hit], shown: Shown, query: str) -> list[str]:
    """Give each hit with the messages beside it. Hits whose excerpts overlap share one."""
    sought, found = words.of_query(query), {(hit.session_id, hit.branch, hit.slot) for hit in hits}
    excerpts: list[tuple[Hit, dict[int, Message]]] = []
    for hit in hits:
        with contextlib.suppress(SessionNotFoundError):  # It was erased just now.
            near = _with_neighbours(Ref(ledger, hit.session_id, hit.branch, owner), hit, shown)
            for first, messages in excerpts:
                if (first.session_id, first.branch) == (
                    hit.session_id,
                    hit.branch,
                ) and messages.keys() & near:
                    messages |= near
                    break
            else:
                excerpts.append((hit, near))
    return [
        f"[{hit.time:%A %Y-%m-%d %H:%M} UTC]"
        + "".join(
            _line(message, sought, (hit.session_id, hit.branch, slot) in found)
            for slot, message in sorted(messages.items())
        )
        for hit, messages in excerpts
    ]


def _with_neighbours(ref: Ref, hit: Hit, shown: Shown) -> dict[int, Message]:
    head, start = ref.ledger.cache.current(ref.load_row()), max(hit.slot - _NEIGHBOUR_REACH, 0)
    near = [pair for pair in head.slotted_since(start) if pair[0] <= hit.slot + _NEIGHBOUR_REACH]
    mask = mask_for(ref)
    seen = [(slot, message) for slot, stored in near if (message := shown(mask.message(stored)))]
    before, after = [p for p in seen if p[0] < hit.slot], [p for p in seen if p[0] > hit.slot]
    return dict([*before[-1:], (hit.slot, hit.message), *after[:1]])


def _line(message: Message, sought: list[str], is_hit: bool) -> str:
    """A message takes one line, so that its text cannot pass for another speaker's."""
    calls = (f"(called {call.name} with {call.arguments})" for call in message.tool_calls)
    text = " ".join(" ".join([message.text, *calls]).split())
    room = _HIT_CHARACTERS if is_hit else _NEIGHBOUR_CHARACTERS
    start = max(min(words.position(text, sought) - room // 3, len(text) - room), 0) if is_hit else 0
    speaker = f"tool {message.name}" if message.role == "tool" and message.name else message.role
    return f"\n{speaker}: {'…' * bool(start)}{text[start : start + room]}{'…' * (start + room < len(text))}"
