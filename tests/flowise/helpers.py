from stateline.flowise import state_from_code


def defaults(schema):
    return schema.check({})


def evaluate(expression, **options):
    """The value of a JavaScript expression in the sandbox."""
    return defaults(state_from_code(f"{{it: {{value: null, default: () => ({expression})}}}}", **options))[
        "it"
    ]


async def memory(session, **patch):
    """The memory after an update."""
    return (await session.update(memory=patch)).memory
