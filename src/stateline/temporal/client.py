"""The connection to Temporal, and the signal that a branch has work."""

import asyncio
import contextlib
import hashlib
import os
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, TLSConfig

from stateline.agent.agent import Agent
from stateline.state.errors import SchemaError, StateValidationError, TemporalError, suggest
from stateline.state.limits import check_id, seconds
from stateline.temporal.workflow import WAKE, WORKFLOW, Target

_ADDRESS = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}")
_ID_LENGTH = 255  # This is the width of the column in Temporal's SQL databases.
_MIN_HEARTBEAT_SECONDS = 2


class Options(TypedDict, total=False):
    """The keyword arguments that `connect` and `run_worker` share. All are optional."""

    namespace: str | None
    """Temporal's namespace. By default, `TEMPORAL_NAMESPACE`, or else `"default"`."""
    task_queue: str | None
    """The task queue. By default, `stateline/` and the agent's name."""
    api_key: str | None
    """The API key, which turns TLS on. By default, `TEMPORAL_API_KEY`."""
    tls: bool | TLSConfig | None
    """Whether to use TLS, or its settings. By default they come from the Temporal SDK's variables."""
    timeout: float
    """The seconds that a call to Temporal may take. By default, 10."""


async def connect(agent: Agent[Any], temporal: str | Client, **options: Unpack[Options]) -> None:
    """From now on, the agent hands its turns to the workers. `temporal` is HOST:PORT, or a client."""
    agent.wiring.dispatch = (await Connection.open(agent, temporal, options)).wake


@dataclass(frozen=True)
class Connection:
    """One agent's Temporal client, with the task queue of its workers."""

    client: Client
    agent: str
    task_queue: str
    heartbeat_seconds: float
    timeout: float

    @classmethod
    async def open(cls, agent: Agent[Any], temporal: str | Client, options: Options) -> "Connection":
        if not isinstance(agent, Agent):
            raise SchemaError(f"The first argument is an Agent, not {type(agent).__name__}.")
        for unknown in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"There is no option {unknown!r}{suggest(unknown, Options.__annotations__)}")
        queue = options.get("task_queue")
        queue = _temporal_name("stateline", agent.name) if queue is None else check_id(queue, "task_queue")
        if not (timeout := seconds(options.get("timeout", 10), "timeout")):
            raise StateValidationError.at("timeout", "must be more than 0")
        given = {k: v for k, v in options.items() if k in ("namespace", "api_key", "tls") and v is not None}
        if given.get("api_key") == "":  # Even an empty key would turn TLS on.
            del given["api_key"]
        client = await _client(temporal, given, timeout)
        # A dead worker's turn cannot move until its lease lapses, so a shorter heartbeat would not help.
        return cls(client, agent.name, queue, max(agent.lease_seconds, _MIN_HEARTBEAT_SECONDS), timeout)

    async def wake(self, session: str, branch: str) -> None:
        """Signal the branch's workflow, and start it if it is not running."""
        advice = (
            f" The work of session {session!r} is stored, and runs once Temporal is back."
            " To wait for its turn, send again with the same `key`."
        )
        async with _temporal_errors(self.client.service_client.config.target_host, self.timeout, advice):
            await self.client.start_workflow(
                WORKFLOW,
                Target(self.agent, session, branch, self.heartbeat_seconds),
                id=workflow_id(self.agent, session, branch),
                task_queue=self.task_queue,
                start_signal=WAKE,
            )


async def _client(temporal: object, given: dict[str, Any], timeout: float) -> Client:
    """Connect, unless given a client, and check that the namespace can be reached."""
    if isinstance(temporal, Client):
        if given:
            raise StateValidationError.at(min(given), "is the client's own setting")
        address = temporal.service_client.config.target_host
    elif isinstance(temporal, str) and _ADDRESS.fullmatch(temporal):
        address = temporal
    else:  # The error does not quote the value, since a URL may hold a password.
        raise StateValidationError.at("temporal", "must be HOST:PORT, such as localhost:7233")
    if "namespace" in given:
        check_id(given["namespace"], "namespace")
    async with _temporal_errors(address, timeout):
        if not isinstance(temporal, Client):
            # Drop empty variables. Compose and Helm pass unset ones as empty, and the SDK would use them.
            env = {
                name: value for name, value in os.environ.items() if name.startswith("TEMPORAL_") and value
            }
            defaults = ClientConfig.load_client_connect_config(disable_file=True, override_env_vars=env)
            settings: dict[str, Any] = {**defaults, **given, "target_host": address}
            temporal = await Client.connect(**settings)
        request = DescribeNamespaceRequest(namespace=temporal.namespace)
        await temporal.workflow_service.describe_namespace(request, retry=True)
    return temporal


@contextlib.asynccontextmanager
async def _temporal_errors(address: str, timeout: float, advice: str = "") -> AsyncIterator[None]:
    where = f"Temporal at {address}"
    try:
        async with asyncio.timeout(timeout):
            yield
    except TimeoutError as error:
        raise TemporalError(f"{where} did not answer within {timeout:g} s.{advice}") from error
    except RPCError as error:
        raise TemporalError(f"{where} failed: {error.message.rstrip('.')}.{advice}") from error
    except (OSError, RuntimeError, ValueError) as error:  # The SDK has no class for a failure to connect.
        raise TemporalError(f"Could not connect to {where}: {error}.{advice}") from error


def workflow_id(agent: str, session: str, branch: str = "main") -> str:
    return _temporal_name("stateline", agent, session, branch)


def _temporal_name(*parts: str) -> str:
    """Join the parts into a unique name. If it is too long, its end is replaced by a hash."""
    name = "/".join(quote(part, safe="") for part in parts)
    if len(name) > _ID_LENGTH:
        return f"{name[: _ID_LENGTH - 33]}#{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return name
