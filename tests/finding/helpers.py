from stateline import Message


def said(*texts):
    """A conversation in which each message's id is its text."""
    return [
        Message(("user", "assistant")[n % 2], text, id=" ".join(text[:200].split()))
        for n, text in enumerate(texts)
    ]


async def texts(sessions, query, **options):
    return [hit.message.text for hit in await sessions.search(query, **options)]


async def places(sessions, query, **options):
    return sorted((hit.session_id, hit.branch) for hit in await sessions.search(query, **options))


async def ids(sessions, **filters):
    return sorted(summary.id for summary in await sessions.list(**filters))
