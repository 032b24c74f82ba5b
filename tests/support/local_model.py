"""A small real model behind llama.cpp's server, as the session fixture `local_model_url`.

Run as a module, this file is that server: it prints its URL, and stops when its stdin closes.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.conftest import unavailable

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
FILES = ("config.json", "tokenizer.json", "model.safetensors")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stateline-tests"
CONVERTED = CACHE / f"{REPOSITORY.split('/')[1]}-q8_0.gguf"
PACKAGES = ("gguf", "huggingface_hub", "numpy", "safetensors", "xllamacpp")

# The model's own template has no tools. llama.cpp works out from this one how to parse a call.
TEMPLATE = r"""
{%- set own = messages[0].role == 'system' -%}
{{- '<|im_start|>system\n' + (messages[0].content if own else 'You are a helpful assistant.') -}}
{%- if tools -%}
  {{- '\n\nYou can call these tools:\n' -}}
  {%- for tool in tools -%}{{- (tool.function | tojson) + '\n' -}}{%- endfor -%}
  {{- 'To call one, answer:\n<tool_call>\n{"name": "NAME", "arguments": {"KEY": "VALUE"}}\n</tool_call>' -}}
{%- endif -%}
{{- '<|im_end|>\n' -}}
{%- for message in (messages[1:] if own else messages) -%}
  {%- if message.role == 'tool' -%}
    {{- '<|im_start|>user\n<tool_response>\n' + message.content + '\n</tool_response>' -}}
  {%- else -%}
    {{- '<|im_start|>' + message.role + '\n' + (message.content or '') -}}
    {%- for call in message.tool_calls or [] -%}
      {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
      {{- (call.function.arguments | tojson) + '}\n</tool_call>' -}}
    {%- endfor -%}
  {%- endif -%}
  {{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}
"""


@pytest.fixture(scope="session")
def local_model_url(tmp_path_factory):
    """The base URL of the server, which takes any model name."""
    if missing := [name for name in PACKAGES if not find_spec(name)]:
        unavailable(f"needs {', '.join(missing)}: uv run --group local-model pytest")
    if not CONVERTED.exists():
        try:
            download()
        except Exception as error:  # The hub's errors share no base class with those of its HTTP client.
            pytest.skip(f"could not download {REPOSITORY}: {type(error).__name__}: {error}")
    log = tmp_path_factory.mktemp("local-model") / "server.log"
    command, root = [sys.executable, "-m", __name__], Path(__file__).parents[2]
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as server,
    ):
        try:
            url = next((line.strip() for line in server.stdout if line.startswith("http://")), None)
            if url is None:
                unavailable(f"the local model did not start: {log.read_text(errors='replace')[-2000:]}")
            yield url
        finally:
            server.kill()


def download():
    """Return the folder of the checkpoint. Files are fetched by name, since a mirror may serve no listing."""
    from huggingface_hub import hf_hub_download

    paths = [hf_hub_download(REPOSITORY, name) for name in FILES]
    return Path(paths[0]).parent


def model_file():
    if not CONVERTED.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = CONVERTED.with_suffix(f".{os.getpid()}.partial")
        convert(download(), partial)
        partial.replace(CONVERTED)
    return CONVERTED


def convert(source, target):
    """Write a Llama checkpoint of bfloat16 safetensors as an 8-bit GGUF file."""
    import gguf
    import numpy as np
    from safetensors import deserialize

    config = json.loads((source / "config.json").read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(vocabulary))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in deserialize((source / "model.safetensors").read_bytes()):
        # numpy has no bfloat16, which is the top half of a float32.
        weights = (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        if count := heads.get(name.split(".")[-2]):
            # Within a head, llama.cpp rotates neighbouring rows, where the checkpoint pairs its two halves.
            weights = weights.reshape(count, 2, -1, tensor["shape"][1]).swapaxes(1, 2)
        weights = weights.reshape(tensor["shape"])
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def serve():
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = str(model_file())
    params.hostnames, params.port = ["127.0.0.1"], 0
    params.chat_template, params.use_jinja = TEMPLATE, True
    params.n_ctx, params.n_parallel, params.warmup = 2048, 1, False
    # Threads spin while they wait for each other, so on a busy machine one is faster than two.
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
    server = xllamacpp.Server(params)
    print(f"{server.listening_address}/v1", flush=True)
    sys.stdin.read()  # Ends even if the test run is killed.


if __name__ == "__main__":
    serve()
