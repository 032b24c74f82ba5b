"""Three shapes of memory, each with a tool that patches it, one that only reads it, and one that edits it."""

from abc import ABC, abstractmethod
from typing import Annotated, Any

from pydantic import BaseModel

from benchmarks import workload
from benchmarks.contenders.stateline import Memory, Stateline
from benchmarks.workload import Json
from stateline import Append, Context, ToolResult


class Shape(ABC):
    schema: type[BaseModel]

    @abstractmethod
    def first(self, size: int) -> Json:
        """A memory of about this many bytes."""

    @abstractmethod
    def patch(self, turn: int) -> Json: ...

    @abstractmethod
    def read(self, memory: Any) -> str:
        """One value that no tool changes."""

    @abstractmethod
    def edit(self, memory: Any, turn: int) -> None: ...

    def apply_patch(self, memory: Any, turn: int) -> None:
        """Do to a model what the patch should do, to check the stored memory against it."""
        self.edit(memory, turn)


class DictOfModels(Shape):
    """This is the support turn's memory. A turn changes one ticket's status."""

    schema = Memory

    def first(self, size: int) -> Json:
        return workload.first_memory(max(size // 162, workload.TICKETS))

    def patch(self, turn: int) -> Json:
        ticket, status = workload.change(turn)
        return {"tickets": {ticket: {"status": status}}}

    def read(self, memory: Memory) -> str:
        return memory.tickets["t7"].subject

    def edit(self, memory: Memory, turn: int) -> None:
        ticket, status = workload.change(turn)
        memory.tickets[ticket].status = status


class Line(BaseModel):
    sku: str
    quantity: int


class Order(BaseModel):
    lines: Annotated[list[Line], Append] = []


class ListOfModels(Shape):
    """An edit changes one line. A patch cannot name an item of a list, so it appends one."""

    schema = Order

    def first(self, size: int) -> Json:
        return {"lines": [{"sku": f"sku-{n:06}", "quantity": 0} for n in range(size // 38)]}

    def patch(self, turn: int) -> Json:
        return {"lines": [{"sku": f"new-{turn:06}", "quantity": turn}]}

    def apply_patch(self, memory: Order, turn: int) -> None:
        memory.lines.append(Line(**self.patch(turn)["lines"][0]))

    def read(self, memory: Order) -> str:
        return memory.lines[7].sku

    def edit(self, memory: Order, turn: int) -> None:
        memory.lines[turn % 100].quantity = turn


class Dossier(BaseModel):
    status: str = ""
    documents: dict[str, str] = {}


class LongTexts(Shape):
    """A turn changes a short field beside four long texts."""

    schema = Dossier

    def first(self, size: int) -> Json:
        return {"documents": {f"d{n}": workload.prose(size // 4, n * size // 4) for n in range(4)}}

    def patch(self, turn: int) -> Json:
        return {"status": workload.change(turn)[1]}

    def read(self, memory: Dossier) -> str:
        return memory.documents["d1"][:40]

    def edit(self, memory: Dossier, turn: int) -> None:
        memory.status = workload.change(turn)[1]


SHAPES = {"dict": DictOfModels(), "list": ListOfModels(), "texts": LongTexts()}


class Shaped(Stateline):
    """Each session is named after what its tool does: "patches", "reads" or "edits"."""

    def __init__(self, location: str, shape: str, size: int) -> None:
        self.shape = SHAPES[shape]
        self.first = self.shape.first(size)
        self.unchanged = self.shape.read(self.shape.schema(**self.first))

        async def lookup(ctx: Context, turn: int) -> str | ToolResult:
            """Look a ticket up."""
            if self.action == "patches":
                return ToolResult(workload.lookup(turn), memory=self.shape.patch(turn))
            if self.action == "edits":
                self.shape.edit(ctx.memory, turn)
            elif self.shape.read(ctx.memory) != self.unchanged:
                raise RuntimeError("The tool read a wrong value.")
            return workload.lookup(turn)

        super().__init__(location, self.shape.schema, tools=[lookup])

    async def create(self, session: str) -> None:
        await self.agent.sessions.create(session, memory=self.first)

    async def turn(self, session: str, turn: int, branch: str = "main") -> None:
        self.action = session
        await super().turn(session, turn, branch)

    async def check(self, session: str, turns: int) -> None:
        """A failed tool does not fail its turn, so check the stored results and memory."""
        messages, memory = await self.read(session)
        expected, texts = self.shape.schema(**self.first), []
        for turn in range(1, turns + 1):
            texts += workload.texts(turn)
            if session == "patches":
                self.shape.apply_patch(expected, turn)
            elif session == "edits":
                self.shape.edit(expected, turn)
        if [message.text for message in messages] != texts or memory.model_dump() != expected.model_dump():
            raise RuntimeError(f"The session whose tool {session} has the wrong messages or memory.")
