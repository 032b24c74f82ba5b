"""The ways from an agent into the runtime. They check a caller's arguments, and freeze the settings."""

from dataclasses import replace
from functools import partial
from typing import Any

from stateline.agent.inputs import RunOptions, check_options, check_policy
from stateline.agent.settings import AgentSettings
from stateline.flows.planner import FlowPlanner
from stateline.log.ledger import Ref
from stateline.log.update import as_patch
from stateline.prompts.output import as_output, as_purpose, output_from_schema
from stateline.runtime import submissions
from stateline.runtime.client import Client
from stateline.runtime.spec import Job, Spec
from stateline.runtime.stream import Channel
from stateline.runtime.turn import Turn
from stateline.sessions.listing import check_owner
from stateline.state.errors import StateValidationError
from stateline.state.limits import check_id
from stateline.state.values import new_id
from stateline.threads import call
from stateline.tools.cdp import as_cdp
from stateline.turns.admission import Input
from stateline.turns.steps import Rules


def spec_of(agent: AgentSettings[Any]) -> Spec:
    """Freeze the agent's settings, which the app may change at any time, for one call."""
    wiring = agent.wiring
    roles = wiring.team.specs(agent.instructions, agent.model, agent.tools)
    return Spec(
        agent=wiring.original or agent,
        name=agent.name,
        ledger=agent.sessions.ledger,
        rules=Rules(
            FlowPlanner(agent.graph),
            agent.tools,
            wiring.requestable,
            agent.max_steps,
            not wiring.handlers,
            agent.max_tokens_per_turn,
            {name: role.tools for name, role in roles.items()},
        ),
        model=agent.model,
        other_models=wiring.other_models,
        instructions=agent.instructions,
        model_settings=agent.model_settings,
        history_limit=agent.history_limit,
        keep_attachments=agent.keep_attachments,
        compaction=agent.compaction,
        tools=agent.tools,
        requestable=wiring.requestable,
        saving=agent.saving,
        graph=agent.graph,
        handlers=wiring.handlers,
        lease_seconds=agent.lease_seconds,
        dispatch=wiring.dispatch,
        roles=roles,
        guardrails=wiring.guardrails,
        effects=wiring.effects,
    )


def client(
    agent: AgentSettings[Any],
    id: str,
    branch: str = "main",
    *,
    deps: Any = None,
    output: Any = None,
    owner: str | None = None,
    cdp_url: str | None = None,
    channel: Channel | None = None,
) -> Client:
    """Check a caller's arguments, and return its way into the runtime."""
    pinned, expect = agent.wiring.precondition or (None, None)
    ref = Ref(
        agent.sessions.ledger,
        check_id(id, "session_id"),
        check_id(branch, "branch"),
        check_owner(owner),
        pinned,
    )
    deps = agent.deps if deps is None else deps
    job = Job(ref, deps, as_output(output), channel, as_cdp(cdp_url), expect, agent.wiring.client_tools)
    if agent.wiring.dispatch:
        if job.deps is not agent.deps:
            text = "cannot travel to a worker. Give the Agent its `deps`, which may be a function"
            raise StateValidationError.at("deps", text)
        if job.cdp:
            raise StateValidationError.at("cdp_url", "is never stored, so it cannot travel to a worker")
        if schema := as_purpose(job.output).output:
            output_from_schema(schema)  # Refuse here a schema that the worker could not use.
    return Client(spec_of(agent), job)


async def send(
    agent: AgentSettings[Any],
    input: Input,
    given: object,
    output: Any,
    options: RunOptions,
    channel: Channel | None = None,
) -> Turn[Any]:
    """Check a caller's options, and run its input as a turn. `given` is the input as it was passed."""
    check_options(options)
    id, key, initial = options.get("session_id"), options.get("key"), options.get("initial")
    id, branch, deps = new_id() if id is None else id, options.get("branch", "main"), options.get("deps")
    sender = client(agent, id, branch, deps=deps, output=output, owner=options.get("owner"), channel=channel)
    memory, config = as_patch(options.get("memory"), "memory"), as_patch(options.get("config"), "config")
    if memory is not None or config is not None:
        input = replace(input, update=replace(input.update, memory=memory, config=config))
    new = partial(agent.sessions.ledger.new_session, id, sender.job.ref.owner, agent.ttl)
    submission = submissions.Submission(
        input,
        None if key is None else check_id(key, "key"),
        agent.initial if initial is None else initial,
        options.get("session_type", "text"),
        new if branch == "main" and options.get("create", True) else None,
    )
    submission = await submissions.screened(sender, submission)
    policy = check_policy(options.get("on_busy") or agent.on_busy)
    try:
        return await submissions.submit(sender, submission, None if callable(policy) else policy)
    except submissions.Busy as busy:
        state = busy.state
    # The user's policy function is called here, because it must not run within a transaction.
    given = given.update.messages if isinstance(given, Input) else given
    policy = check_policy(await call(policy, state, given), resolved=True)
    return await submissions.submit(sender, submission, policy)
