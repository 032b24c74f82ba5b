"""Threads share a cached head, and each may read its older messages in."""

from stateline import Sessions
from stateline.log.head import Head
from stateline.log.reader import Log


async def test_a_slower_reader_does_not_undo_what_a_faster_one_has_read(store, monkeypatch):
    """A rewind reads all the messages and then uses their slots, so it would have removed the wrong ones."""
    async with Sessions(store=store) as sessions:
        session = await sessions.create("s")
        for number in range(80):
            await session.update(messages=[{"role": "user", "content": f"{number} {'x' * 500}"}])
        head = Head.load((await session.ref.head()).log, 81)
        held, read = head.transcript.end - head.transcript.start, Log.with_messages
        assert held < 70

        def overtaken(*arguments):
            monkeypatch.undo()
            head.messages()
            return read(*arguments)

        monkeypatch.setattr(Log, "with_messages", overtaken)
        assert len(head.messages(held + 1)) == held + 1
        assert (head.transcript.start, len(head.transcript.slots)) == (0, 80)
