"""Apache Burr: a state machine whose persister saves the state after each action."""

from burr.core import Application, ApplicationBuilder, State, action, default, when
from burr.core.persistence import SQLitePersister
from burr.integrations.persisters.b_psycopg2 import PostgreSQLPersister
from psycopg2 import connect

from benchmarks import workload
from benchmarks.contenders.base import Contender, is_postgres
from benchmarks.workload import Json

USER = "ada"


@action(reads=[], writes=["messages"])
def listen(state: State, text: str) -> State:
    return state.append(messages={"role": "user", "content": text})


@action(reads=["messages"], writes=["messages", "call"])
def ask(state: State, contender: Contender) -> State:
    messages = state["messages"]
    contender.handed, turn = len(messages), workload.turn_of(messages[-1]["content"])
    if messages[-1]["role"] == "tool":
        return state.append(messages={"role": "assistant", "content": workload.reply(turn)}).update(call=None)
    call = {"id": f"call_{turn}", "name": "lookup", "arguments": {"turn": turn}}
    return state.append(messages={"role": "assistant", "call": call}).update(call=call)


@action(reads=["call", "memory"], writes=["messages", "memory"])
def lookup(state: State) -> State:
    turn = state["call"]["arguments"]["turn"]
    result = {"role": "tool", "id": state["call"]["id"], "content": workload.lookup(turn)}
    return state.append(messages=result).update(memory=workload.changed(state["memory"], turn))


class Burr(Contender):
    def __init__(self, location: str) -> None:
        self.apps: dict[str, Application] = {}
        if is_postgres(location):
            self.store = PostgreSQLPersister(connect(location))
        else:
            self.store = SQLitePersister(location)
            self.store.connection.execute("PRAGMA journal_mode = WAL")
        self.store.initialize()

    def app(self, session: str) -> Application:
        """Kept between turns, which spares each turn a load."""
        if session not in self.apps:
            first = {"messages": [], "memory": workload.first_memory(), "call": None}
            self.apps[session] = (
                ApplicationBuilder()
                .with_actions(listen=listen, ask=ask.bind(contender=self), lookup=lookup)
                .with_transitions(
                    ("listen", "ask"),
                    ("ask", "listen", when(call=None)),
                    ("ask", "lookup", default),
                    ("lookup", "ask"),
                )
                .with_identifiers(app_id=session, partition_key=USER)
                .initialize_from(
                    self.store, resume_at_next_action=True, default_state=first, default_entrypoint="listen"
                )
                .with_state_persister(self.store)
                .build()
            )
        return self.apps[session]

    async def create(self, session: str) -> None:
        self.app(session)  # It is stored with its first action.

    async def turn(self, session: str, turn: int) -> None:
        with self.store.connection:  # Rolls a refused write back. The persister would keep its lock.
            self.app(session).run(halt_before=["listen"], inputs={"text": workload.question(turn)})

    async def read(self, session: str) -> tuple[list[Json], Json]:
        state = self.store.load(USER, session)["state"]
        return state["messages"], state["memory"]

    def text(self, message: Json) -> str:
        return message.get("content", "")

    async def fork(self, session: str, name: str) -> None:
        """What `fork_from_app_id` does, but that stores nothing until the next action."""
        saved = self.store.load(USER, session)
        self.store.save(USER, name, saved["sequence_id"], saved["position"], saved["state"], "completed")

    async def increment(self, session: str) -> None:
        saved = self.store.load(USER, session)
        memory = saved["state"]["memory"]
        state = saved["state"].update(memory=memory | {"count": memory["count"] + 1})
        with self.store.connection:
            self.store.save(USER, session, saved["sequence_id"] + 1, saved["position"], state, "completed")

    async def resume(self, session: str, turn: int) -> None:
        self.app(session).run(halt_before=["listen"])

    async def close(self) -> None:
        self.store.cleanup()
