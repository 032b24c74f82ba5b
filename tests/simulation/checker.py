"""Compares the stored log with the journal, for the six promises of docs/guarantees.md.

Two checks are made at each write instead, in `world.py`: the rows that a step reads, and the row's status.
`schedule.py` checks that all work drains and that a next turn works.
"""

from collections import Counter

from pydantic_core import to_json

from stateline.log.config import allows
from stateline.log.head import Head
from stateline.log.reader import Log
from stateline.state.changes import apply
from stateline.state.messages import Message
from stateline.state.results import Result
from stateline.turns.records import key_of
from tests.simulation import shop
from tests.simulation.journal import Broken

MAX_IDLE_BYTES = 700
"""The most that a document may hold apart from its memory, once its turns have ended."""
EVENTS = {
    "resumed": "takeover or retry",
    "dropped": "tool's change dropped",
    "asked": "question",
    "timer": "timer fired",
}
"""The events that are counted by the notes of their commits."""


def check(world):
    for stored in world.store.branches.values():
        replay = Replay(world, Log.of(world.store, stored.row.branch), stored.row.version)
        replay.check_inputs()
        replay.check_effects()
        replay.check_answers_and_timers()
        replay.check_end()


def require(holds, problem, *about):
    if not holds:
        raise Broken(f"{problem}: {', '.join(map(str, about))}")


class Replay:
    """Reads one branch's log from its first commit, and checks each of the branch's own commits."""

    def __init__(self, world, log, version):
        self.world, self.journal, self.log, self.branch = world, world.journal, log, log.branch.id
        self.docs, self.slots = [{}], {}
        self.said, self.saved, self.replies = Counter(), Counter(), Counter()
        self.refused, self.closed, self.ended, self.approved = set(), set(), set(), {}
        self.answers, self.timers_gone, self.timer_turns = {}, set(), []
        for entry in log.entries(0, version):
            self.docs.append(apply(self.docs[-1], entry.changes))
            self.slots.update(entry.edits)
            if entry.version > log.branch.base:
                self._check_commit(entry, *self.docs[-2:])

    def _messages(self):
        return [message for message in self.slots.values() if isinstance(message, Message)]

    def _check_commit(self, entry, before, doc):
        at, note, memory = entry.version, entry.note, doc["memory"]
        require(memory.keys() == {"balance", "tags"} and memory["balance"] >= 0, "valid: a bad memory", at)
        live = self.journal.live.get((self.branch, at), doc)
        require(doc == live, "explained: replaying the log gives another state", at)
        steps = doc.get("turn", {}).get("steps", 0)
        require(steps <= self.world.rules.max_steps, "explained: a turn has too many steps", at)
        if "rewound" in note:
            then = self.docs[note["rewound"]]["memory"]
            require(memory == then, "explained: a rewind gave another memory", at)
        elif before:
            self._check_additions(entry, before["memory"]["tags"], memory["tags"])
        for _, message in entry.edits:
            if isinstance(message, Message) and message.role == "tool":
                self._check_status(message)
        if entry.edits or doc["calls"] is not before.get("calls"):
            self._check_pairs(doc, at)
        if "ended" in note or "joined" in note:
            self.ended.add(note["joined"][0] if "joined" in note else entry.turn)
        if "answer" in (decision := note.get("decision", {})):
            require(decision["call"] not in self.answers, "no silent repeats: a call has two answers", at)
            self.answers[decision["call"]] = decision["answer"]
        elif decision.get("approved"):
            self.approved[decision["call"]] = at
        self._check_timers(entry, before.get("timers", {}), doc.get("timers", {}))
        self._count(entry)

    def _check_timers(self, entry, before, after):
        """A timer goes only by firing when due, by a rewind or a fork, or by input that it gives way to."""
        at, note, gone = entry.version, entry.note, before.keys() - after.keys()
        if id := note.get("timer"):
            require(
                id in gone and id not in self.timers_gone, "no silent repeats: a timer can fire twice", at
            )
            require(before[id]["at"] <= entry.time, "explained: a timer fired early", at)
            self.timer_turns.append(note["queued"])
        if "rewound" not in note and at > self.log.branch.base + 1:
            for id in gone - {note.get("timer")}:
                gave_way = entry.author == "user" and before[id].get("unless_input")
                require(gave_way, "nothing lost: a timer went without firing", at)
        self.timers_gone |= gone

    def _check_additions(self, entry, old_tags, tags):
        """Apart from a rewind, a commit here only adds, and its author is whoever sent what it adds."""
        at, sent, added = entry.version, self.journal.sent, entry.added
        kept = tags[: len(old_tags)] == old_tags and len(added) == len(entry.edits)
        require(kept, "nothing lost: a commit undid an earlier one", at)
        authors = []
        for tag in tags[len(old_tags) :]:
            self.saved[tag] += 1
            authors.append(sent[tag].author if tag in sent else f"tool:{self.journal.runs[tag][0].call.tool}")
        for message in added:
            if message.role == "user":
                self.said[tag := message.text.rpartition(" ")[2]] += 1
                authors.append(sent[tag].author)
                if "refused" in entry.note:
                    self.refused.add(tag)
            elif message.role == "assistant":
                authors.append("flow" if "called" in entry.note else "model")
                self.replies[entry.turn] += not message.interrupted
            else:
                require(message.id not in self.closed, "explained: a call has two results", message.id)
                self.closed.add(message.id)
                if (result := Result.of(message)).status == "ok" and (last := self._last_effect(message)):
                    saved = result.unsaved is not None or last in tags
                    require(saved, "nothing lost: a tool's change is missing", message.id)
        require(set(authors) <= {entry.author}, "explained: a commit has the wrong author", at)

    @staticmethod
    def _last_effect(result):
        """The id of the effect that gave a call its result, or None if the result is a bare answer."""
        tool = shop.TOOLS.get(result.name)
        if tool and tool.answer_schema is not None:
            return f"{result.id}-2" if tool.acts_on_answer else None
        return result.id

    def _check_status(self, message):
        key, status = message.id, Result.of(message).status
        if status in ("not_run", "unanswered"):  # A fork cannot know what its parent does later.
            key = key if status == "not_run" else f"{key}-2"
            runs = self.journal.runs.get(key, ())
            earlier = key in self.journal.ran_before_fork.get(self.branch, ())
            ran = earlier or any(run.branch == self.branch for run in runs)
            require(not ran, f"explained: a call that ran is stored as {status.replace('_', ' ')}", key)
        elif status == "unknown":
            self.world.counts["unknown outcome"] += 1
        elif effect := self._last_effect(message) if status == "ok" else key:
            # A tool that has asked, or whose worker died before it began, may raise on its answer.
            runs = effect in self.journal.runs or f"{effect}-2" in self.journal.runs
            require(runs, f"explained: a call that never ran is stored as {status}", key)

    def _check_pairs(self, doc, at):
        """Each call in the conversation is either open or has one result, and nothing else is."""
        made, settled = [], list(doc["calls"])
        for message in self._messages():
            if message.role == "tool":
                settled.append(message.id)
            elif message.tool_calls:
                made += [f"{message.id}.{index}" for index in range(len(message.tool_calls))]
        require(sorted(made) == sorted(settled), "explained: calls and results do not pair up", at)

    def _count(self, entry):
        for name, event in EVENTS.items():
            if name in entry.note:
                self.world.counts[event] += 1

    def check_inputs(self):
        for tag, sent in self.journal.sent.items():
            require(max(self.said[tag], self.saved[tag]) <= 1, "no silent repeats: a key was used twice", tag)
            if sent.branch == self.branch and sent.acknowledged:
                require(self.said[tag] or not sent.in_message, "nothing lost: a message is missing", tag)
                saved = self.saved[tag] or tag in self.refused or not sent.in_memory
                require(saved, "nothing lost: a write is missing", tag)
        for branch, turn in self.journal.accepted:
            require(branch != self.branch or turn in self.ended, "nothing lost: a turn never ran", turn)
        for turn, replies in self.replies.items():
            require(replies <= self.world.rules.max_steps, "explained: a turn has too many steps", turn)

    def check_effects(self):
        for key, runs in self.journal.runs.items():
            branch, call, _, version = runs[0]
            if branch != self.branch:
                continue
            tool = shop.TOOLS[call.tool]
            require(len(runs) == 1 or tool.idempotent, "no silent repeats: a call ran twice", key)
            require(len(runs) <= 3, "no silent repeats: an idempotent call ran four times", key)
            keys = {run.idempotency_key for run in runs}
            require(len(keys) == 1, "no silent repeats: a rerun had another key", key)
            if key != key_of(key):
                is_given = list(call.answer) == [self.answers.get(key_of(key))]
                require(is_given, "explained: a tool acted on an answer that was not given", key)
                continue
            if tool.approval is True or (tool.approval and tool.approval(call.arguments)):
                approved = self.approved.get(key, version + 1) <= version
                require(approved, "no silent repeats: a call ran without approval", key)
            marked = next(doc for doc in self.docs[1:] if doc["calls"].get(key, {}).get("state") == "running")
            require(allows(marked["config"], call.tool), "no silent repeats: a disabled tool ran", key)
            self.world.counts["idempotent rerun"] += len(runs) - 1

    def check_answers_and_timers(self):
        for branch, call, answer in self.journal.answers:
            require(
                branch != self.branch or self.answers.get(call) == answer, "nothing lost: an answer", call
            )
        for branch, id in self.journal.timers:
            require(branch != self.branch or id in self.timers_gone, "nothing lost: a timer", id)
        for turn in self.timer_turns:
            require(turn in self.ended, "nothing lost: a timer's turn never ran", turn)

    def check_end(self):
        doc, head = self.docs[-1], Head.load(self.log, len(self.docs) - 1)
        same = head.doc == doc and head.messages() == self._messages()
        require(same, "explained: a load from a snapshot gives another state", head.version)
        # A flow's last turn may have stopped at a call that needs approval.
        left = doc["queue"] or "turn" in doc or any(c["state"] != "pending" for c in doc["calls"].values())
        size = len(to_json(doc | {"memory": None}))
        require(not left and size <= MAX_IDLE_BYTES, "flat cost: open work is left in the document", doc)
