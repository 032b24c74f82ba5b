"""What each provider refuses in a Chat Completions request, beyond the rules of `OpenAIServer`.

Each rule yields a complaint much like the provider's, and names the public report or document that it comes
from. `owner/repository#number` is an issue or a pull request on GitHub.
"""

import json
import re
from itertools import pairwise

from tests.support.openai_server import OpenAIServer


def _conversation(body):
    return [message for message in body["messages"] if message["role"] != "system"]


def _calls(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", ())]


def _functions(body):
    return [tool["function"] for tool in body.get("tools", ())]


def _schemas(body):
    pending = [function["parameters"] for function in _functions(body)]
    while pending:
        yield (schema := pending.pop())
        pending += [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
        pending += [schema["items"]] if "items" in schema else []


def gemini(body):
    messages = _conversation(body)
    # google-gemini/gemini-cli#11814
    for before, message in pairwise([{"role": None}, *messages]):
        if "tool_calls" in message and before["role"] not in ("user", "tool"):
            yield "Please ensure that function call turn comes immediately after a user turn."
    # crewAIInc/crewAI#6973
    if not messages or messages[-1]["role"] == "assistant":
        yield "The contents must not be empty or end with a model turn."
    # NousResearch/hermes-agent#19728, vectorize-io/hindsight#187
    if any(message["role"] == "tool" and not message.get("name") for message in messages):
        yield "GenerateContentRequest.contents[2].parts[0].function_response.name: Name cannot be empty."
    # zed-industries/zed#37643
    if not all(re.match("[a-zA-Z_]", function["name"]) for function in _functions(body)):
        yield "tools[0].function_declarations[0].name: Invalid function name."
    # pizza-bot-app/pizza-bot#62, databricks/unity-gateway#491, receptron/mulmocast-app#934
    unknown = {"$schema", "$ref", "$defs", "additionalProperties", "const", "allOf", "oneOf"}
    unknown |= {"exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"}
    for key in {key for schema in _schemas(body) for key in schema} & unknown:
        yield f"Unknown name \"{key}\" at 'tools[0].function_declarations[0].parameters': Cannot find field."
    # octos-org/octos#1897, Gitlawb/openclaude#76
    if any("extra_content" not in m["tool_calls"][0] for m in messages if "tool_calls" in m):
        yield "Function call is missing a thought_signature."


def mistral(body):
    """These are the rules of the hosted API that `mistral-common` does not check."""
    # dnakov/anon-kode#53
    if "stream_options" in body:
        yield "body.stream_options.include_usage: Extra inputs are not permitted"
    for message in body["messages"]:
        # Gage-Technologies/mistral-go#2
        if message["role"] == "user" and "name" in message:
            yield "body.messages.0.user.name: Extra inputs are not permitted"
        # charmbracelet/crush#1590
        if "reasoning_content" in message:
            yield "body.messages.1.assistant.reasoning_content: Extra inputs are not permitted"


def deepseek(body):
    # NousResearch/hermes-agent#15228 says that each reply needs it, and #17341 that it must not be empty.
    if not all(m.get("reasoning_content") for m in body["messages"] if m["role"] == "assistant"):
        yield "The `reasoning_content` in the thinking mode must be passed back to the API."
    # UKGovernmentBEIS/inspect_ai#4916
    if body.get("response_format", {}).get("type") == "json_schema":
        yield "This response_format type is unavailable now"


def kimi(body):
    # MoonshotAI/kimi-cli#2498
    if any(m["role"] == "assistant" and "reasoning_content" not in m for m in body["messages"]):
        yield "thinking is enabled but reasoning_content is missing in assistant message"
    # vybestack/llxprt-code#713, ml-explore/mlx-lm#821. Other ids are not refused, but derail the model.
    for index, call in enumerate(_calls(body)):
        assert call["id"] == f"functions.{call['function']['name']}:{index}"
    # MoonshotAI/kimi-cli#2531
    if not all(function["name"][0].isalpha() for function in _functions(body)):
        yield "Invalid request: function name is invalid, must start with a letter"
    # MoonshotAI/kimi-cli#1595 and #2061, router-for-me/CLIProxyAPI#5316
    for schema in _schemas(body):
        if len(schema) > 1 if "$ref" in schema else ("type" in schema) == ("anyOf" in schema):
            yield "tools.function.parameters is not a valid moonshot flavored json schema"


def groq(body):
    # NousResearch/hermes-agent#11089
    if any("reasoning_content" in message for message in body["messages"]):
        yield "'messages.1' : for 'role:assistant' property 'reasoning_content' is unsupported"
    # vercel/ai#16540
    if "response_format" in body and "tools" in body:
        yield "json mode cannot be combined with tool/function calling"


def vllm(body):
    """These come from the chat templates of the models that it serves."""
    # vllm-project/vllm#41114, suitenumerique/conversations#197
    if any(message["role"] in ("system", "developer") for message in body["messages"][1:]):
        yield "System message must be at the beginning."
    # vllm-project/vllm#6862. The template that nomic-ai/gpt4all#3273 quotes skips calls and results.
    roles = [m["role"] for m in _conversation(body) if m["role"] != "tool" and "tool_calls" not in m]
    if not roles or any(role != ("user", "assistant")[index % 2] for index, role in enumerate(roles)):
        yield "After the optional system message, conversation roles must alternate user/assistant/..."
    yield from _local_server(body)


def ollama(body):
    # ollama/ollama#10328
    if not all(isinstance(schema.get("type", ""), str) for schema in _schemas(body)):
        yield "json: cannot unmarshal array into Go struct field .tools.function.parameters.properties.type"
    yield from _local_server(body)


def _local_server(body):
    # ollama/ollama#13750, vllm-project/vllm#39929. Such a request is not refused, but no tool is ever called.
    assert not ("response_format" in body and "tools" in body)
    # vllm-project/vllm#43995, langchain-ai/langchain#34790
    for call in _calls(body):
        try:
            if isinstance(json.loads(call["function"]["arguments"]), dict):
                continue
        except ValueError:
            pass
        yield "invalid tool call arguments"


class StrictServer(OpenAIServer):
    """An `OpenAIServer` that also applies a provider's rules, and a `validator` if it is given one."""

    def __init__(self, script, rules, validator=lambda _: None):
        super().__init__(script)
        self._rules, self._validator = rules, validator

    def _complaint(self, body):
        return super()._complaint(body) or next(self._rules(body), None) or self._validator(body)
