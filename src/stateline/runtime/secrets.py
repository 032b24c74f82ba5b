"""Collects the secrets that are masked in the spans and logs of a turn, or of a tool executor's request."""

from collections.abc import Iterable
from typing import Any

from stateline import masking, otel
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.masks import learn_commits, learn_head, mask_of
from stateline.runtime.spec import Spec
from stateline.state.mask import Mask
from stateline.state.secrets import held_by
from stateline.stores import Row


def learn_secrets(mask: Mask, spec: Spec, head: Head, deps: Any, entries: Iterable[Entry] = ()) -> None:
    for tools in (spec.tools, spec.requestable, *(role.tools for role in spec.roles.values())):
        mask.places.update(place for tool in tools.values() for place in tool.secrets)
    learn_head(mask, head)
    learn_commits(mask, entries)
    mask.learn_secret(held_by(deps))


async def learn_earlier_secrets(spec: Spec, head: Head) -> None:
    """A span may hold the whole conversation, which may quote secrets that have long been replaced."""
    if otel.records_content():
        ledger, row = spec.ledger, Row(head.log.branch, head.version, 0)
        earlier = await ledger.readers.run(mask_of, ledger.store, ledger.cache, row)
        masking.add_source(lambda mask: mask.absorb(earlier))
