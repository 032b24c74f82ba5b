"""Random operations on branches agree with a model that keeps every version whole, in a graph."""

import contextlib
import sys
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from typing import Annotated

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from pydantic import BaseModel

from stateline import Add, Append, ConflictError, RemoveMessage, Sessions, run_sync
from tests.sessions.helpers import said

picks = st.integers(0, 11)
serial = count(1)


class Memory(BaseModel):
    total: Annotated[int, Add] = 0
    items: Annotated[list[int], Append] = []
    flag: int = 0


@dataclass(eq=False)
class Version:
    memory: Memory
    messages: dict
    added: int = 0
    """What this version's own write added to `total`. A merge adds nothing of its own."""
    ancestors: set = field(default_factory=set)

    @property
    def past(self):
        return self.ancestors | {self}


def three_way(base, ours, theirs):
    """The merged `flag` and bag of `items`, and the paths that clash."""
    clashes = ["flag"] * (len({base.flag, ours.flag, theirs.flag}) == 3)
    old, left, right = Counter(base.items), Counter(ours.items), Counter(theirs.items)
    if old <= right:
        items = left + (right - old)
    elif old <= left:
        items = right + (left - old)
    else:
        items = right
        clashes += ["items"] * (ours.items not in (base.items, theirs.items))
    return ours.flag if theirs.flag == base.flag else theirs.flag, items, clashes


class Branches(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.sessions = Sessions(Memory, store=store)
        self.id = run_sync(self.sessions.create()).id
        self.logs = {"main": [Version(Memory(), {})]}
        for name in "ab":
            run_sync(self.sessions.open(self.id).fork(name))
            self.logs[name] = self.logs["main"].copy()
        self.verified = set()
        """The branches that no step has used since they were last compared with the model."""

    def teardown(self):
        try:
            if not sys.exception():  # After a failed step the model is behind, which is no new finding.
                self.verified.clear()
                self.agrees()
        finally:
            run_sync(self.sessions.close())

    def branch(self, pick):
        name = list(self.logs)[pick % len(self.logs)]
        self.verified.discard(name)
        return self.sessions.open(self.id, name), self.logs[name]

    def write(self, log, memory, messages):
        head = log[-1]
        if (memory, list(messages.items())) != (head.memory, list(head.messages.items())):
            log.append(Version(memory, messages, memory.total - head.memory.total, head.past))

    @rule(pick=picks, id=st.sampled_from("xyz"), remove=st.booleans())
    def update(self, pick, id, remove):
        (session, log), n = self.branch(pick), next(serial)
        old, messages = log[-1].memory, log[-1].messages | {id: str(n)}
        if remove := remove and id in log[-1].messages:
            del messages[id]
        message = RemoveMessage(id) if remove else said(str(n), id)
        run_sync(session.update(memory={"total": n, "items": n}, messages=[message]))
        self.write(log, Memory(total=old.total + n, items=[*old.items, n], flag=old.flag), messages)

    @rule(pick=picks, flag=st.integers(0, 2))
    def set(self, pick, flag):
        session, log = self.branch(pick)
        memory = log[-1].memory.model_copy(update={"flag": flag})
        run_sync(session.set(memory))
        self.write(log, memory, log[-1].messages)

    @rule(pick=picks)
    def draft(self, pick):
        (session, log), n = self.branch(pick), next(serial)
        draft = run_sync(session.draft())
        draft.memory.total += n
        draft.memory.items.append(n)
        self.update(pick, "x", False)
        run_sync(draft.save())
        old = log[-1].memory
        self.write(log, Memory(total=old.total + n, items=[*old.items, n], flag=old.flag), log[-1].messages)

    @rule(pick=picks, back=picks)
    def fork(self, pick, back):
        (session, log), name = self.branch(pick), str(len(self.logs))
        at = len(log) - back % len(log)
        run_sync(session.fork(name, at=at))
        self.logs[name] = log[:at]

    @rule(pick=picks, back=picks)
    def rewind(self, pick, back):
        session, log = self.branch(pick)
        at = len(log) - back % len(log)
        run_sync(session.rewind(at))
        self.write(log, log[at - 1].memory, log[at - 1].messages)

    @rule(pairs=st.lists(st.tuples(picks, picks), min_size=1, max_size=4))
    def merge(self, pairs):
        for pick, other in pairs:
            (session, log), (source, theirs) = self.branch(pick), self.branch(other)
            self.merged(session.merge(source), log, theirs, log[-1].messages)

    @rule(pick=picks, other=picks)
    def rebase(self, pick, other):
        (source, theirs), (onto, log), name = self.branch(pick), self.branch(other), str(len(self.logs))
        log, old = log.copy(), [version for version in theirs if version in log][-1].messages
        new = theirs[-1].messages
        messages = {id: text for id, text in log[-1].messages.items() if id in new or id not in old}
        messages |= {id: text for id, text in new.items() if old.get(id) != text}

        async def call():
            return await (await source.rebase(onto, name=name)).get()

        if self.merged(call(), log, theirs, messages):
            self.logs[name] = log

    def merged(self, call, log, source_log, messages):
        ours, theirs, state = log[-1], source_log[-1], None
        with contextlib.suppress(ConflictError):
            state = run_sync(call)
        shared = ours.past & theirs.past
        bases = shared - {older for version in shared for older in version.ancestors}
        news = theirs.past - ours.past
        if len(bases) == 1:
            base = bases.pop().memory
            flag, items, clashes = three_way(base, ours.memory, theirs.memory)
            assert (state is None) == bool(clashes)
            assert not state or (state.memory.flag, Counter(state.memory.items)) == (flag, items)
            news = base != theirs.memory and news
        elif state:  # A criss-cross. Each item was written once, so it is there once at most.
            assert max(Counter(state.memory.items).values(), default=1) == 1
            assert {*ours.memory.items} & {*theirs.memory.items} <= {*state.memory.items}
            news = state.version > len(log)
        if state and news:
            assert state.memory.total == sum(version.added for version in ours.past | theirs.past)
            log.append(Version(state.memory, messages, 0, ours.past | theirs.past))
        elif state:
            self.write(log, ours.memory, messages)
        return state

    @rule()
    def forget_cache(self):
        self.sessions = Sessions(Memory, store=self.sessions.store)
        self.verified.clear()

    @invariant()
    def agrees(self):
        """Compare the branches that the step used or made. The others are compared at the end of the run."""
        run_sync(self.compare({name: log for name, log in self.logs.items() if name not in self.verified}))
        self.verified.update(self.logs)

    async def compare(self, logs):
        for name, log in logs.items():
            for at in (None, len(log) // 2 + 1):
                state, model = await self.sessions.open(self.id, name).get(at=at), log[(at or 0) - 1]
                assert (state.version, state.memory) == (at or len(log), model.memory)
                assert [(m.id, m.content) for m in state.messages] == list(model.messages.items())


def test_random_operations_on_branches_agree_with_a_simple_model(store):
    quick = settings(max_examples=30, stateful_step_count=30, derandomize=True, deadline=None, database=None)
    run_state_machine_as_test(lambda: Branches(store), settings=quick)
