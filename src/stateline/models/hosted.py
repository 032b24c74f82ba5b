"""Providers other than OpenAI that speak Chat Completions, each with its own address and key."""

import os
from typing import Any
from urllib.parse import urlsplit

from stateline.models.adapter import Vendor
from stateline.models.failures import Advice
from stateline.models.openai_chat import OPENAI, OpenAIChat


class Compatible(OpenAIChat):
    """A provider that is called through OpenAI's SDK, and gets nothing that is meant for OpenAI."""

    def _url(self) -> str:
        # The providers' own SDKs read the same variables, and expect only a host there.
        url = urlsplit(super()._url())
        return url._replace(path=url.path.rstrip("/") or urlsplit(self._vendor.url).path).geturl()

    def _client_options(self) -> dict[str, Any]:
        from openai import omit

        # Omit the headers that the SDK takes from the environment.
        custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        names = ["OpenAI-Organization", "OpenAI-Project", *(line.split(":")[0].strip() for line in custom)]
        headers = {name: omit for name in names if name and name.lower() != "authorization"}
        return {"default_headers": {**headers, "Authorization": f"Bearer {self._key() or 'none'}"}}

    def _advice(self) -> Advice:
        missing = f"Check the model's name, and that the base URL is like {self._vendor.url}."
        return super()._advice()._replace(missing=missing)


def _vendor(url: str, url_variable: str, *key_variables: str) -> Vendor:
    return OPENAI._replace(url=url, url_variable=url_variable, key_variables=key_variables)


class Azure(Compatible):
    """A deployment on Azure OpenAI. Reads `AZURE_OPENAI_API_KEY` and `AZURE_OPENAI_ENDPOINT`."""

    _provider = "azure"
    _vendor = _vendor(
        "https://RESOURCE.openai.azure.com/openai/v1", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"
    )

    def _url(self) -> str:
        if (url := super()._url()) == self._vendor.url:
            raise ValueError("each Azure resource has an address of its own")
        return f"{url}/v1" if url.endswith("/openai") else url


class DeepSeek(Compatible):
    """A model of DeepSeek's. Reads `DEEPSEEK_API_KEY` and `DEEPSEEK_BASE_URL`."""

    _provider = "deepseek"
    _vendor = _vendor("https://api.deepseek.com/v1", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY")


class Gemini(Compatible):
    """A model of Google's. Reads `GEMINI_API_KEY` or `GOOGLE_API_KEY`, and `GEMINI_BASE_URL`."""

    _provider = "gemini"
    _vendor = _vendor(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_BASE_URL",
        "GEMINI_API_KEY",
        "GOOGLE_API_KEY",
    )


class Groq(Compatible):
    """A model served by Groq. Reads `GROQ_API_KEY` and `GROQ_BASE_URL`."""

    _provider = "groq"
    _vendor = _vendor("https://api.groq.com/openai/v1", "GROQ_BASE_URL", "GROQ_API_KEY")


class Mistral(Compatible):
    """A model of Mistral's. Reads `MISTRAL_API_KEY` and `MISTRAL_BASE_URL`."""

    _provider = "mistral"
    _vendor = _vendor("https://api.mistral.ai/v1", "MISTRAL_BASE_URL", "MISTRAL_API_KEY")


class OpenRouter(Compatible):
    """A model behind OpenRouter. Reads `OPENROUTER_API_KEY` and `OPENROUTER_BASE_URL`."""

    _provider = "openrouter"
    _vendor = _vendor("https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY")
