"""What an agent is made of. `Agent` adds its methods to this, and `entry.py` hands it to the runtime."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from stateline.agent.inputs import OnBusy, check_policy
from stateline.agent.roles import Role, Team
from stateline.agent.secrets import tool_secrets
from stateline.flows import Flow, Flows, Graph
from stateline.log.ledger import Ledger
from stateline.log.sharing import require_shared_with
from stateline.log.update import MAIN, Patch
from stateline.models import Model, open_model
from stateline.models.providers import ModelLike
from stateline.prompts.compaction import Compaction
from stateline.runtime.guardrails import Guardrails
from stateline.runtime.handlers import Handlers
from stateline.runtime.spec import Dispatch
from stateline.sessions.sessions import CACHE_BYTES, Sessions
from stateline.sessions.state import M, State
from stateline.state.errors import SchemaError
from stateline.state.limits import check_count, seconds
from stateline.state.schema import Migration, Schema
from stateline.stores import Branch, StoreLike
from stateline.stores.encryption import KeysLike
from stateline.tools.tool import Tool, by_name
from stateline.turns.records import ClientTool
from stateline.turns.work import OpenWorkRules

A = TypeVar("A", bound="AgentSettings[Any]")


class Precondition(NamedTuple):
    """A branch, and the version at which it must be when a call makes its first commit."""

    branch: Branch
    version: int


@dataclass(eq=False, repr=False)
class Wiring:
    """The parts of an agent that are not settings. Stateline's own integrations attach here."""

    handlers: Handlers
    team: Team
    guardrails: Guardrails = field(default_factory=Guardrails)
    requestable: dict[str, Tool] = field(default_factory=dict)
    """The tools that tool executors have registered, so that an approval can run them."""
    other_models: dict[str, Model] = field(default_factory=dict)
    dispatch: Dispatch | None = None
    precondition: Precondition | None = None
    """The server sets this on a copy of the agent, for one request that has `If-Match`."""
    client_tools: Mapping[str, ClientTool] | None = None
    """The server sets this on a copy too, for one run whose client has tools of its own."""
    original: "AgentSettings[Any] | None" = None
    """The agent that such a copy was made from."""
    effects: Callable[[Any], Any] | None = None
    """A replay sets this on its copy. `Spec` describes it."""


class AgentSettings(Generic[M]):
    def __init__(
        self,
        schema: type[M] | Schema | None = None,
        *,
        model: ModelLike,
        instructions: str | Callable[[State[M]], str | Awaitable[str]] = "",
        tools: Iterable[Callable[..., Any]] = (),
        flows: Flows = (),
        store: StoreLike = "stateline.db",
        name: str = "default",
        migrations: Sequence[Migration] = (),
        saving: Literal["implicit", "explicit"] = "implicit",
        on_busy: OnBusy = "queue",
        max_steps: int = 25,
        history_limit: int | None = None,
        lease_seconds: float = 30,
        initial: M | Patch | None = None,
        deps: Any = None,
        model_settings: Mapping[str, Any] | None = None,
        parse_session_id: Callable[[Any], Any] | None = None,
        token: str | None = None,
        ttl: float | timedelta | None = None,
        compaction: int | Compaction | None = None,
        cache_bytes: int = CACHE_BYTES,
        max_tokens_per_turn: int | None = None,
        keep_attachments: int | None = 10,
        roles: Sequence[Role] = (),
        encryption_keys: KeysLike = None,
    ) -> None:
        """Making an agent does no I/O. The store and the model connect on first use.

        Args:
            schema: The pydantic model of the memory. Without one, the memory is a plain dict.
            model: A name such as `"openai:gpt-5"`, or a `Model`. With a list, each is the fallback of the one
                before it.
            instructions: The system prompt: text, or a sync or async function of the `State` that returns it.
            tools: The tools that the model may call, as `Tool` objects or plain functions.
            flows: Flows that steer the conversation, as `Flow` objects, YAML files or folders of them.
            store: A SQLite file's path, `":memory:"`, a `postgresql://` URL, or a `Store`.
            name: The agent's namespace in the store. Agents that share a name are replicas, which share their
                sessions and recover each other's turns. So give each different agent its own name.
            migrations: Functions from dict to dict, oldest first, that bring a stored memory up to the
                present schema. Add new ones at the end, and never remove one.
            saving: With `"implicit"`, a tool's changes to `ctx.memory` are saved. With `"explicit"` they are
                dropped with a warning, and only a `ToolResult` changes the memory.
            on_busy: What happens to input that arrives while a turn is running: `"queue"`, `"reject"`,
                `"interrupt"` or `"steer"`. It may also be a function of the state and the input that returns
                one of those.
            max_steps: The most model replies in one turn, which then ends as `"step_limit"`. In a flow, nodes
                count too.
            history_limit: How many of the newest messages the model is sent. By default, all. The current
                turn is always sent whole.
            lease_seconds: How long after a process dies another may take over its turn.
            initial: The memory that new sessions start with. It is merged over the defaults, without
                reducers.
            deps: Clients and secrets, which tools get as `ctx.deps`, or a function of the `State` that
                returns them. They are never stored.
            model_settings: Parameters for each request, such as `temperature`, under the provider's own
                names.
            parse_session_id: A function that finds the session's id in a trigger's body, for `invoke`. By
                default the body's `sessionId` or `session_id` is used.
            token: The bearer token that gives full access to the agent's HTTP server.
            ttl: How long after its last write a new session expires, in seconds or as a `timedelta`. By
                default, never.
            compaction: When to replace old turns with a summary: a `Compaction`, or its number of `tokens`.
                By default this happens only when the provider refuses a request as too long.
            cache_bytes: Roughly how much RAM the cache of sessions may take. By default, 128 MiB.
            max_tokens_per_turn: Once a turn has used this many input and output tokens, the model is not
                asked again, and the turn ends as `"token_limit"`.
            keep_attachments: For how many replies an image or a file is still sent to the model: at least
                this many, and at most twice as many. With `None` it is always sent.
            roles: Specialists that the model may hand the conversation over to. An agent cannot have both
                roles and flows.
            encryption_keys: Keys from `stateline keygen` that encrypt the store. The first encrypts, and all
                of them decrypt. By default they are read from `STATELINE_ENCRYPTION_KEYS`.
        """
        if saving not in ("implicit", "explicit"):
            raise SchemaError(f'`saving` is "implicit" or "explicit", not {saving!r:.40}.')
        if not isinstance(instructions, str) and not callable(instructions):
            raise SchemaError("`instructions` is text, or a function of the state.")
        if not seconds(lease_seconds, "lease_seconds"):
            raise SchemaError("`lease_seconds` must be more than 0.")
        self.sessions: Sessions[M] = Sessions(
            schema,
            store=store,
            name=name,
            migrations=migrations,
            cache_bytes=cache_bytes,
            encryption_keys=encryption_keys,
        )
        self.name, self.model, self.instructions = name, open_model(model), instructions
        self.tools = by_name(tools)
        self.saving, self.on_busy = saving, check_policy(on_busy)
        self.max_steps = check_count(max_steps, "max_steps", least=1)
        self.history_limit = _limit(history_limit, "history_limit")
        self.max_tokens_per_turn = _limit(max_tokens_per_turn, "max_tokens_per_turn")
        self.keep_attachments = _limit(keep_attachments, "keep_attachments")
        self.lease_seconds, self.ttl = lease_seconds, ttl
        self.initial, self.deps, self.model_settings = initial, deps, dict(model_settings or {})
        self.compaction = compaction if isinstance(compaction, Compaction | None) else Compaction(compaction)
        self.parse_session_id, self.token = parse_session_id, token
        ledger = self.sessions.ledger
        self.graph = Graph(
            flows, {name: each.parameters for name, each in self.tools.items()}, ledger.versions.schema
        )
        self.graph.warn_of_unhandled_failures()
        self.wiring = Wiring(Handlers(ledger), Team(roles, self.tools))
        if roles and self.graph.nodes:
            raise SchemaError(
                "An agent has `roles` or `flows`, not both, since each decides who speaks next."
                " Make the flow a sub-agent of a role, with `as_tool`."
            )
        for each in (each for each in all_tools(self) if each.sub_agent):
            below = each.sub_agent.agent.sessions.ledger.versions.schema
            require_shared_with(ledger.versions.schema, below, f"The sub-agent {each.name!r}")
        secrets_of = partial(tool_secrets, self.tools, self.wiring.requestable, self.roles)
        ledger.rules = OpenWorkRules(self.graph.nodes, [MAIN, *self.roles], secrets_of)
        ledger.for_sub_agent = partial(_sub_agent_ledger, self.tools, self.roles)

    # `initial` and `ttl` are kept in the ledger, so that sessions which are made without a turn get them too.
    @property
    def initial(self) -> object:
        """The memory that new sessions start with."""
        return self.sessions.ledger.initial

    @initial.setter
    def initial(self, memory: object) -> None:
        self.sessions.ledger.initial = memory

    @property
    def ttl(self) -> float | None:
        """The seconds after its last write at which a new session expires, or `None` for never."""
        return self.sessions.ledger.ttl

    @ttl.setter
    def ttl(self, ttl: float | timedelta | None) -> None:
        self.sessions.ledger.ttl = seconds(ttl, "ttl")

    @property
    def flows(self) -> list[Flow]:
        """The agent's flows."""
        return self.graph.flows

    @property
    def roles(self) -> Mapping[str, Role]:
        """The agent's roles, by name."""
        return self.wiring.team.roles


def on_ledger(agent: A, ledger: Ledger) -> A:
    """A copy of the agent whose sessions are in that ledger's store and namespace."""
    copied = copy(agent)
    copied.sessions = sessions = copy(agent.sessions)
    sessions.name, sessions.store, sessions.ledger = ledger.namespace, ledger.store, ledger
    return copied


def _limit(value: int | None, name: str) -> int | None:
    return None if value is None else check_count(value, name, least=1)


def _sub_agent_ledger(
    tools: Mapping[str, Tool], roles: Mapping[str, Role], parent: Ledger, name: str
) -> Ledger | None:
    """A sub-session records only its tool's name. If two roles differ on that, its schema is not known."""
    behind = (each.sub_agent for each in _all_tools(tools, roles) if each.name == name and each.sub_agent)
    own = {sub_agent.agent.sessions.ledger for sub_agent in behind}
    return parent.beside(*own) if len(own) == 1 else None


def all_tools(agent: AgentSettings[Any]) -> list[Tool]:
    """The tools of an agent, and then those of its roles."""
    return _all_tools(agent.tools, agent.roles)


def _all_tools(tools: Mapping[str, Tool], roles: Mapping[str, Role]) -> list[Tool]:
    return [*tools.values(), *(each for role in roles.values() for each in role.tools.values())]


def with_sub_agents(agent: AgentSettings[Any]) -> list[AgentSettings[Any]]:
    """The agent and its sub-agents at every depth, each once."""
    found = [agent]
    for each in found:
        below = {tool.sub_agent.agent: None for tool in all_tools(each) if tool.sub_agent}
        found += (other for other in below if other not in found)
    return found
