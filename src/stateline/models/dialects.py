"""The points on which servers contradict each other: what each known one wants, and how to learn the rest.

Whatever all servers can agree on is not here, and is simply always sent.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple


class Dialect(NamedTuple):
    """The form of a request. The defaults are for a server that is not known."""

    system: Literal["anywhere", "first", "nowhere"] = "first"
    """Where system messages may stand. Any other is sent as the user's text."""
    call_ids: Literal["given", "nine characters", "numbered"] = "given"
    speaker_names: bool = True
    """Whether a message may have a `name`. If not, the name goes in its text."""
    result_names: bool = False
    """Whether a result must name its tool. If not, it must not."""
    text_with_calls: bool = True
    reasoning: Literal["given", "always", "never"] = "given"
    """Which past replies carry reasoning."""
    signed_calls: bool = False
    """Whether each reply's calls need a thought signature."""
    stream_options: bool = True
    output: Literal["json_schema", "json_object", "prompt"] = "json_schema"
    """The strictest way to ask for typed output."""
    native_output: bool = False
    """Whether the server shows the output schema to the model, and still lets it call tools."""
    plain_schemas: bool = False
    """Whether tool schemas must do without references and most keywords."""
    safe_keys: bool = False
    """Whether a parameter's name may hold only ASCII letters, digits, `_`, `.` and `-`."""
    letter_first: bool = False
    """Whether a tool's name must start with a letter."""


_OPENAI = Dialect(system="anywhere", native_output=True)

DIALECTS = {
    "api.openai.com": _OPENAI,
    "azure": _OPENAI,
    "anthropic": Dialect(safe_keys=True),
    "deepseek": Dialect(reasoning="always", output="json_object"),
    "gemini": Dialect(result_names=True, signed_calls=True, plain_schemas=True, letter_first=True),
    "groq": Dialect(speaker_names=False),
    "kimi": Dialect(
        call_ids="numbered", result_names=True, reasoning="always", plain_schemas=True, letter_first=True
    ),
    "mistral": Dialect(
        call_ids="nine characters", speaker_names=False, text_with_calls=False, stream_options=False
    ),
    "ollama": Dialect(plain_schemas=True),
    "openrouter": Dialect(),
}
_DOMAINS = {
    "api.openai.com": "api.openai.com",
    "openai.azure.com": "azure",
    "api.deepseek.com": "deepseek",
    "generativelanguage.googleapis.com": "gemini",
    "api.groq.com": "groq",
    "api.kimi.com": "kimi",
    "api.moonshot.ai": "kimi",
    "api.moonshot.cn": "kimi",
    "api.mistral.ai": "mistral",
}
_UNKNOWN = Dialect()


def dialect_of(provider: str, host: str, model: str) -> Dialect:
    """Look a server up by its provider's name, or else by its address."""
    if provider not in DIALECTS:
        provider = next((name for domain, name in _DOMAINS.items() if f".{host}".endswith(f".{domain}")), "")
    dialect = DIALECTS.get(provider, _UNKNOWN)
    # Wherever Kimi is served, other ids are not refused, but make it write broken calls.
    return dialect._replace(call_ids="numbered") if "kimi" in model.lower() else dialect


class _Switch(NamedTuple):
    """If a refusal matches the pattern `mentions`, the dialect is given the fields in `form`."""

    mentions: str
    form: Mapping[str, Any]
    lasting: bool = True
    """Whether later requests keep the change."""


_OUTPUT = r"response.?(format|schema)|text\.format|json.?(schema|mode|object)|structured output"
_SYSTEM = r"(system|developer)\W{1,3}(role|message|prompt|instruction)|(role|support)\W+(system|developer)"
_SWITCHES = (
    _Switch(r"stream_options|include_usage", {"stream_options": False}),
    _Switch(r"missing.*signature|signature.*missing", {"signed_calls": True}),
    _Switch(
        r"reasoning.content.*(missing|passed back)|(missing|requires).*reasoning.content",
        {"reasoning": "always"},
    ),
    _Switch(
        r"reasoning.(content|details)|\breasoning\b|thinking.*\b(part|chunk|type)", {"reasoning": "never"}
    ),
    _Switch(r"call.?id|tool_(use|calls)\S*\.id", {"call_ids": "nine characters"}),
    _Switch(r"content or tool.calls", {"text_with_calls": False}),
    _Switch(r"function.?response\.name|\bname\b.{0,20}(empty|required|missing)", {"result_names": True}),
    _Switch(r"function.name|declarations\S*\.name", {"letter_first": True}),
    _Switch(r"property keys", {"safe_keys": True}),
    _Switch(r"\bname\b", {"speaker_names": False, "result_names": False}),
    _Switch(_SYSTEM, {"system": "first"}),
    _Switch(rf"{_SYSTEM}|alternate", {"system": "nowhere"}),
    _Switch(r"schema|parameters|function.?declarations", {"plain_schemas": True}),
    # The server objects to this one output type, and may well enforce the next.
    _Switch(r"invalid (json )?schema|grammar|schema conversion", {"output": "prompt"}, lasting=False),
    _Switch(rf"({_OUTPUT}).*(tool|function)", {"native_output": False}),
    _Switch(_OUTPUT, {"output": "json_object"}),
    _Switch(_OUTPUT, {"output": "prompt"}),
)
_PLAINEST = _Switch("", {"call_ids": "nine characters", "speaker_names": False, "output": "prompt"})
"""The last resort, for a server that is not known and does not say what it objects to."""


class DialectSearch:
    """One request's search for a form that the server takes. Each switch is tried at most once."""

    def __init__(self, known: Dialect, learned: Mapping[str, Any]) -> None:
        self._start = self.dialect = known._replace(**learned) if learned else known
        self._tried: list[_Switch] = [] if known is _UNKNOWN else [_PLAINEST]
        self._taken: list[_Switch] = []
        self._reason = ""

    def switch(self, reason: str, render: Callable[[Dialect], object], *, may_guess: bool) -> bool:
        """Select the form that a refusal points to. Return whether there is another request to send."""
        reason = " ".join(reason[:2000].lower().split())
        if self._taken and reason == self._reason:  # The last switch did not help, so it must not be learned.
            self._taken.pop()
        self._reason = reason
        base = self._start._replace(**{k: v for switch in self._taken for k, v in switch.form.items()})
        options = [switch for switch in _SWITCHES if re.search(switch.mentions, reason)]
        for switch in options or ([_PLAINEST] if may_guess else []):
            if switch not in self._tried and render(other := base._replace(**switch.form)) != render(base):
                self._tried.append(switch)
                self._taken.append(switch)
                self.dialect = other
                return True
        return False

    def learned(self) -> dict[str, Any]:
        """What to remember about the server, once it has taken the request."""
        return {key: value for switch in self._taken if switch.lasting for key, value in switch.form.items()}
