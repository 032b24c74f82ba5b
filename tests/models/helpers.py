from stateline.models import Anthropic, OpenAIChat, OpenAIResponses, Request
from stateline.state.messages import Message
from tests.support.anthropic_server import AnthropicServer
from tests.support.openai_server import OpenAIServer
from tests.support.responses_server import ResponsesServer

HI = Request([Message("user", "Hi")])
FORMATS = {
    "openai": (OpenAIChat, OpenAIServer),
    "openai-responses": (OpenAIResponses, ResponsesServer),
    "anthropic": (Anthropic, AnthropicServer),
}


async def ask(model, request=HI):
    """The whole text, and the reply."""
    *pieces, reply = [item async for item in model.stream(request)]
    return "".join(pieces), reply


async def play(*answers, request=HI, provider="openai", **options):
    """What the model makes of a server that gives these answers."""
    adapter, serve = FORMATS[provider]
    with serve(answers) as server:
        return await ask(adapter("gpt-test", base_url=server.url, **options), request)


async def sent(request, provider="openai"):
    """The body that a strict server accepts for this request."""
    adapter, serve = FORMATS[provider]
    with serve(["ok"]) as server:
        await ask(adapter("gpt-test", base_url=server.url), request)
    return server.requests[0]
