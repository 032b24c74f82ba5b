"""An agent as another agent's tool. `runtime/sub_agents.py` runs its calls."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from stateline.agent.entry import spec_of
from stateline.agent.settings import AgentSettings, on_ledger
from stateline.prompts.output import as_output
from stateline.runtime.running import RunningTurn
from stateline.runtime.spec import Spec
from stateline.runtime.sub_agents import SubAgentCall
from stateline.state.errors import SchemaError
from stateline.tools.tool import Approval, Tool, tool
from stateline.turns.records import Call
from stateline.turns.results import ToolOutput


def as_tool(agent: AgentSettings[Any], name: str, description: str, output: Any, approval: Approval) -> Tool:
    def delegate(
        input: Annotated[
            str, Field(description="The task. The agent sees nothing else of the conversation.")
        ],
    ) -> None:
        raise SchemaError(f"The tool {name!r} is a sub-agent, and runs only within another agent's turn.")

    declared = tool(delegate, name=name, description=description, approval=approval)
    return replace(declared, sub_agent=_SubAgent(agent, name, output))


class _SubAgent:
    """The agent behind a tool. This implements the runtime's `SubAgent` protocol."""

    def __init__(self, agent: AgentSettings[Any], name: str, output: Any) -> None:
        self.agent, self._name, self._output = agent, name, as_output(output)

    @property
    def deps(self) -> Any:
        return self.agent.deps

    def spec(self, parent: Spec) -> Spec:
        """The settings of a copy of the agent, whose sessions are in the parent's store and namespace."""
        ledger = parent.ledger.beside(self.agent.sessions.ledger)
        agent = on_ledger(self.agent, ledger)
        agent.wiring = replace(agent.wiring, handlers=agent.wiring.handlers.on(ledger), dispatch=None)
        return spec_of(agent)._replace(name=self._name)

    async def run(self, turn: RunningTurn, key: str, call: Call, input: str) -> ToolOutput:
        return await SubAgentCall(turn, key, call).run(input, self._output)
