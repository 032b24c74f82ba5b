"""The operator's view with its secrets masked. The inspector asks for it with a header."""

from typing import Any

from stateline.log.commit import Commit
from stateline.log.masks import masked_commit
from stateline.server.view import View
from stateline.sessions.masked import masked_pending, masked_state
from stateline.sessions.state import State
from stateline.state.mask import Mask
from stateline.state.messages import Message
from stateline.state.values import Json
from stateline.turns.work import Pending

MASK_HEADER = "Stateline-Inspector-Mask"


class MaskedView(View):
    def __init__(self, mask: Mask) -> None:
        self._mask = mask

    def memory(self, state: State[Any]) -> Json:
        return self._mask.value(super().memory(state), "memory")

    def state(self, state: State[Any]) -> Json:
        return super().state(masked_state(self._mask, state))

    def commit(self, commit: Commit) -> Json:
        return super().commit(masked_commit(self._mask, commit))

    def pending(self, call: Pending) -> Json:
        return super().pending(masked_pending(self._mask, call))

    def message(self, message: Message) -> Message:
        return self._mask.message(message)
