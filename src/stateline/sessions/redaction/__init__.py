"""Redaction: taking a text out of a session's whole history.

`text.py` redacts one text, `places.py` knows which parts of a commit are the user's, `replay.py` rewrites one
branch's log in memory, and `plan.py` stores all of a session's branches at once.
"""

import contextlib
import re
from functools import partial

from stateline.log.ledger import Ref
from stateline.log.scopes import HIDDEN, is_sub_session
from stateline.sessions import subsessions
from stateline.sessions.redaction.plan import redact_logs
from stateline.sessions.redaction.text import Redactor
from stateline.state.errors import ConflictError, SessionNotFoundError
from stateline.state.scopes import scope_of
from stateline.stores.backlog import clear_errors
from stateline.stores.rewriting import rewritable


async def redact(ref: Ref, text: str | re.Pattern[str], by: str) -> int:
    """All steps run even if nothing is found, so that a repeat finishes a call that was killed."""
    ledger, redactor = ref.ledger, Redactor(text)
    if ref.name.startswith(HIDDEN) and not scope_of(ref.session)[0]:
        raise ConflictError("A sub-session is redacted together with its session. Call `redact` on that.")
    rewritable(ledger.store, "redact a session")
    run = ledger.appender.workers.run
    places, branches, commits = await run(partial(redact_logs, ref, redactor), by)
    for branch in branches:
        ledger.cache.drop(branch.id)
        await run(clear_errors, ledger.backlog, branch)
    await subsessions.close_abandoned(ledger, ref.session)
    try:
        await ledger.erase([])
    finally:
        for branch, entries in commits.items():
            if not is_sub_session(branch):  # Its schema is another agent's.
                with contextlib.suppress(SessionNotFoundError):
                    head = await Ref.to(ledger, branch).head()
                    ledger.subscriptions.publish(branch.id, head)
                    await ledger.subscriptions.announce(
                        await ledger.readers.run(head.at, entries[-1].version), entries
                    )
    return places
