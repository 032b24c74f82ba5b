"""Mistral's own request validator, from an old and a new `mistral-common`.

Each version has an environment of its own, since they conflict with each other and with the project's. To
make those, run `python tests/support/mistral_validator.py install`. With `serve`, this file reads a request
from each line of its input, and prints what is wrong with it, or null.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stateline-tests"
VERSIONS = {"old": "1.3.4", "new": "1.13.1"}


def environment(version):
    return CACHE / f"mistral-common-{version}"


def install():
    for version in VERSIONS.values():
        if not (environment(version) / "installed").exists():
            subprocess.run(
                ["uv", "venv", "-q", "--clear", "-p", sys.executable, environment(version)], check=True
            )
            pip = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", environment(version)]
            if (
                version == VERSIONS["old"]
            ):  # Its tokenizers, which are not needed, lack wheels for new Pythons.
                subprocess.run([*pip, "pydantic", "jsonschema"], check=True)
                pip.append("--no-deps")
            subprocess.run([*pip, f"mistral-common=={version}"], check=True)
            (environment(version) / "installed").touch()


@contextlib.contextmanager
def validator(age):
    """Yield a function that gives this version's complaint about a request's body, or None."""
    from tests.conftest import unavailable

    if not ((folder := environment(VERSIONS[age])) / "installed").exists():
        unavailable("needs mistral-common: python tests/support/mistral_validator.py install")
    command = [folder / "bin" / "python", "-P", __file__, "serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def complaint(body):
            print(json.dumps(body), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield complaint


def serve():
    from mistral_common.protocol.instruct import validator
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    # There is a validator for each generation of models, and a request must suit them all.
    names = [name for name in vars(validator) if name.startswith("MistralRequestValidatorV")]
    validators = [getattr(validator, name)(validator.ValidationMode.serving) for name in names]
    assert validators
    for line in sys.stdin:
        body, problem = json.loads(line), None
        try:
            request = ChatCompletionRequest(
                **{k: body[k] for k in ("model", "messages", "tools") if k in body}
            )
            for each in validators:
                each.validate_request(request)
        except Exception as error:
            problem = str(error)
        print(json.dumps(problem), flush=True)


if __name__ == "__main__":
    {"install": install, "serve": serve}[sys.argv[1]]()
