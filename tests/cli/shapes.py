"""One conversation in each shape that `import` reads. Each word that starts with "keep-" must survive."""

SYSTEM, ASK, THOUGHT, RESULT, ANSWER = (
    "Be kind.",
    "Is my lamp sent?",
    "Look it up.",
    '{"sent": true}',
    "It is.",
)
ARGUMENTS, PNG, URL_SAFE_PNG = {"item": "lamp"}, "iVBO+/==", "iVBO-_=="
ARGUMENTS_TEXT, IMAGE = '{"item": "lamp"}', f"data:image/png;base64,{PNG}"


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


def node(parent, role, content, name=None, **more):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    message = {"author": {"role": role, "name": name, "metadata": {}}, "content": content, "recipient": "all"}
    return {"parent": parent, "message": message | more}


def event(author, *parts, **more):
    return {"author": author, "content": {"role": "user", "parts": list(parts)}, "actions": {}} | more


def langchain(kind, content, **more):
    return {"type": kind, "data": {"type": kind, "content": content, "additional_kwargs": {}} | more}


SAMPLES = {
    "chat": {
        "title": "keep-title",
        "messages": [
            {"role": "system", "content": SYSTEM, "id": 17},
            {"role": "user", "content": [text(ASK), {"type": "image_url", "image_url": {"url": IMAGE}}]},
            {
                "role": "assistant",
                "content": None,
                "reasoning_content": THOUGHT,
                "function_call": {"name": "track", "arguments": ARGUMENTS_TEXT},
            },
            {"role": "function", "name": "track", "content": {"sent": True}},
            {"role": "assistant", "content": ANSWER, "sent_at": "keep-time", "metadata": {"by": "keep-own"}},
        ],
    },
    "responses": {
        "model": "keep-model",
        "instructions": SYSTEM,
        "input": [
            {
                "role": "user",
                "content": [text(ASK, "input_text"), {"type": "input_image", "image_url": IMAGE}],
            },
            {
                "type": "reasoning",
                "summary": [text(THOUGHT, "summary_text")],
                "encrypted_content": "keep-seal",
            },
            {"type": "web_search_call", "action": {"query": "keep-query"}},
            {"type": "function_call", "call_id": "c", "name": "track", "arguments": ARGUMENTS_TEXT},
            {"type": "function_call_output", "call_id": "c", "output": RESULT},
        ],
        "output": [
            {
                "type": "message",
                "id": "keep-id",
                "role": "assistant",
                "content": [text(ANSWER, "output_text", annotations=[{"url": "keep-citation"}])],
            }
        ],
    },
    "anthropic": {
        "system": [text(SYSTEM, cache_control={"type": "keep-cache"})],
        "messages": [
            {
                "role": "user",
                "content": [
                    text(ASK),
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
                    {"type": "document", "source": {"type": "url", "url": "keep-document"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": THOUGHT, "signature": "keep-signature"},
                    {"type": "redacted_thinking", "data": "keep-redacted"},
                    {"type": "tool_use", "id": "c", "name": "track", "input": ARGUMENTS},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c", "content": [text(RESULT)]}],
            },
            {"type": "message", "role": "assistant", "content": ANSWER, "stop_reason": "keep-reason"},
        ],
    },
    "langchain": [
        langchain("system", SYSTEM),
        langchain("human", [ASK, {"type": "image", "base64": PNG, "mime_type": "image/png"}], id="keep-id"),
        langchain(
            "ai",
            [{"type": "reasoning", "reasoning": THOUGHT}],
            tool_calls=[{"id": "c", "name": "track", "args": ARGUMENTS, "type": "tool_call"}],
            response_metadata={"model_name": "keep-model"},
        ),
        langchain("tool", RESULT, tool_call_id="c", artifact="keep-artifact"),
        langchain("ai", ANSWER),
    ],
    "pydantic-ai": [
        {
            "kind": "request",
            "instructions": SYSTEM,
            "parts": [
                {
                    "part_kind": "user-prompt",
                    "timestamp": "keep-time",
                    "content": [ASK, {"kind": "binary", "media_type": "image/png", "data": URL_SAFE_PNG}],
                }
            ],
        },
        {
            "kind": "response",
            "model_name": "keep-model",
            "parts": [
                {"part_kind": "thinking", "content": THOUGHT, "signature": "keep-signature"},
                {"part_kind": "builtin-tool-call", "tool_name": "keep-hosted"},
                {"part_kind": "tool-call", "tool_name": "track", "args": ARGUMENTS, "tool_call_id": "c"},
            ],
        },
        {
            "kind": "request",
            "instructions": SYSTEM,
            "parts": [
                {
                    "part_kind": "tool-return",
                    "tool_name": "track",
                    "content": {"sent": True},
                    "tool_call_id": "c",
                }
            ],
        },
        {"kind": "response", "parts": [{"part_kind": "text", "content": ANSWER}]},
    ],
    "adk": {
        "id": "s",
        "userId": "keep-user",
        "state": {"tier": "keep-state"},
        "events": [
            event("user", {"text": ASK}, {"inlineData": {"mimeType": "image/png", "data": URL_SAFE_PNG}}),
            event(
                "keep-agent",
                {"text": THOUGHT, "thought": True},
                {"functionCall": {"name": "track", "args": ARGUMENTS}, "thoughtSignature": "keep-signature"},
            ),
            event("shop", {"function_response": {"name": "track", "response": {"sent": True}}}),
            event("shop", {"text": "It"}, partial=True),
            event("shop", {"text": ANSWER}),
            {"author": "shop", "actions": {"stateDelta": {"seen": "keep-delta"}}},
        ],
    },
    "sharegpt": {
        "system": SYSTEM,
        "idx": "keep-index",
        "conversations": [
            {"from": "human", "value": ASK, "weight": "keep-weight"},
            {"from": "function_call", "value": f'{{"name": "track", "arguments": {ARGUMENTS_TEXT}}}'},
            {"from": "observation", "value": RESULT},
            {"from": "gpt", "value": ANSWER},
        ],
    },
    "hermes": {
        "conversations": [
            {"from": "system", "value": SYSTEM},
            {"from": "human", "value": ASK, "lang": "keep-language"},
            {
                "from": "gpt",
                "value": f'<tool_call>\n{{"name": "track", "arguments": {ARGUMENTS_TEXT}}}\n</tool_call>',
            },
            {"from": "tool", "value": f"<tool_response>\n{RESULT}\n</tool_response>"},
            {"from": "gpt", "value": ANSWER},
        ],
    },
    "chatgpt": {
        "conversation_id": "s",
        "title": "keep-title",
        "current_node": "answer",
        "mapping": {
            "root": {"parent": None, "message": None},
            "hidden": node("root", "system", "", id="keep-hidden"),
            "custom": node(
                "hidden", "user", {"content_type": "user_editable_context", "user_instructions": SYSTEM}
            ),
            "ask": node(
                "custom",
                "user",
                {"content_type": "multimodal_text", "parts": [{"asset_pointer": "keep-pointer"}, ASK]},
            ),
            "think": node(
                "ask",
                "assistant",
                {"content_type": "thoughts", "thoughts": [{"summary": "keep-summary", "content": THOUGHT}]},
            ),
            "recap": node("think", "assistant", {"content_type": "reasoning_recap", "content": "keep-recap"}),
            "call": node(
                "recap", "assistant", {"content_type": "code", "text": ARGUMENTS_TEXT}, recipient="track"
            ),
            "result": node("call", "tool", {"content_type": "execution_output", "text": RESULT}, "track"),
            "answer": node("result", "assistant", ANSWER, metadata={"model_slug": "keep-model"}),
            "first try": node("result", "assistant", "keep-regenerated"),
            "after it": node("first try", "user", "keep-abandoned"),
        },
    },
}
