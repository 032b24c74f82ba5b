"""One tool of a server: a call, the questions that the server asks in it, and its result.

A current server ends its response with its questions, and is called again with the answers, by any process.
An older one asks while the call is open, so only the process that holds the call can answer it.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcp import types

from stateline.mcp import background, in_flight, questions, requests
from stateline.mcp.connection import Endpoint
from stateline.mcp.faults import MCPServerError
from stateline.mcp.in_flight import OpenCall
from stateline.mcp.requests import Round
from stateline.mcp.results import tool_result
from stateline.state.values import Json, new_id
from stateline.tools.tool import ToolResult
from stateline.tools.waiting import Relayed, RelayedAnswer

Arguments = Mapping[str, Any]
Outcome = ToolResult | Relayed


@dataclass(frozen=True)
class RemoteTool:
    server: object
    """This is never read. It keeps the server alive, since collecting a server closes its connection."""
    endpoint: Endpoint
    remote_name: str
    name: str
    images: bool
    idempotent: bool
    asker: questions.Asker

    def function(self) -> Callable[..., Awaitable[Outcome]]:
        async def call(**arguments: Any) -> Outcome:
            return await background.run(self._send(arguments))

        return call

    async def relay(self, arguments: Arguments, reply: RelayedAnswer) -> Outcome:
        resume = self._resume_open_call if "token" in reply.state else self._resume_round
        return await background.run(resume(arguments, reply.state, reply.answer))

    async def _resume_round(self, arguments: Arguments, state: Json, answer: Sequence[Json]) -> Outcome:
        round = Round(**state)
        key, question = round.unanswered[0]
        response = questions.response(question, answer)
        if round.refused and response["action"] != "accept":
            return ToolResult(error="The call was not run, because a page that it needs was declined.")
        round = round._replace(unanswered=round.unanswered[1:], responses={**round.responses, key: response})
        if round.unanswered:
            return self._ask_next(round)
        return await self._send(arguments, None if round.refused else round)

    def _ask_next(self, round: Round) -> Relayed:
        return self.asker.wait(round.unanswered[0][1], round._asdict())

    async def _resume_open_call(self, arguments: Arguments, state: Json, answer: Sequence[Json]) -> Outcome:
        response = questions.response(state["question"], answer)
        answered = [*state["answered"], [state["question"], response]]
        if kept := in_flight.take(state["token"]):
            call, asked = kept
            asked.respond(types.ElicitResult.model_validate(response))
            return await self._follow(call, answered)
        if self.idempotent:
            return await self._send(arguments, known=answered)
        text = "asked on a connection that this process does not hold, so the answer did not reach it."
        raise MCPServerError(f"outcome unknown. The call was not sent again. {self.endpoint.describe(text)}")

    async def _send(
        self, arguments: Arguments, round: Round | None = None, known: Sequence[Json] = ()
    ) -> Outcome:
        call = OpenCall(requests.call_tool(self.endpoint, self.remote_name, dict(arguments), round))
        return await self._follow(call, [], known)

    async def _follow(self, call: OpenCall, answered: list[Json], known: Sequence[Json] = ()) -> Outcome:
        """Wait for the result or for a new question. `known` has the answers from an earlier try."""
        while asked := await call.next_question():
            question, token = questions.stored(asked.params), new_id()
            if asked.response.done():
                continue
            if len(answered) < len(known) and known[len(answered)][0] == question:
                answered.append(known[len(answered)])
                asked.respond(types.ElicitResult.model_validate(answered[-1][1]))
                continue
            try:
                wait = self.asker.wait(question, {"token": token, "question": question, "answered": answered})
            except Exception:
                call.give_up()
                raise
            in_flight.keep(token, call, asked, self.asker.timeout)
            return wait
        if isinstance(result := call.task.result(), Round):
            return self._ask_next(result)
        return tool_result(result, self.name, self.endpoint.secrets, images=self.images)
