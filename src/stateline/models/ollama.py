"""Ollama, through its Chat Completions endpoint."""

import os
from urllib.parse import urlsplit

from stateline.models.failures import Advice
from stateline.models.hosted import Compatible
from stateline.models.openai_chat import OPENAI


class Ollama(Compatible):
    """A model served by Ollama. `base_url` and `api_key` default to `OLLAMA_HOST` and `OLLAMA_API_KEY`."""

    _provider = "ollama"
    _vendor = OPENAI._replace(key_variables=("OLLAMA_API_KEY",))

    def _url(self) -> str:
        return ollama_url(str(self._options.get("base_url") or os.environ.get("OLLAMA_HOST", "")))

    def _advice(self) -> Advice:
        return Advice(
            key="Check OLLAMA_API_KEY or api_key.",
            address="Start it with `ollama serve`, or check OLLAMA_HOST (such as 127.0.0.1:11434).",
            missing=f"Run `ollama pull {self.model}`.",
        )


def ollama_url(host: str) -> str:
    """Return the API's URL for a value of `OLLAMA_HOST`. As in Ollama, a scheme implies its default port."""
    scheme, _, rest = host.strip("\"' \t\r\n").rpartition("://")
    if rest.count(":") > 1 and "[" not in rest and "@" not in rest:
        rest = f"[{rest}]"
    url = urlsplit(f"//{rest}")
    # The server listens on the same variable, so map its wildcard addresses to loopback.
    name = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(url.hostname or "", url.hostname or "")
    port = url.port or (None if scheme else 11434)
    login = "".join(url.netloc.rpartition("@")[:2])
    address = (f"[{name}]" if ":" in name else name) + (f":{port}" if port else "")
    return f"{scheme or 'http'}://{login}{address}{url.path.rstrip('/').removesuffix('/v1')}/v1"
