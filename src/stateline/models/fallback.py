"""A list of models, of which each stands in for those before it."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from stateline.models.base import Model, Reasoning, Reply, Request
from stateline.models.wire import logger
from stateline.state.errors import ContextOverflowError, ModelError
from stateline.threads import call


class Fallback:
    """Asks the next model when one is down or rate-limited, unless its text has begun to stream."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models, self.name = models, models[0].name

    def __repr__(self) -> str:
        return repr(list(self.models))

    async def stream(self, request: Request) -> AsyncGenerator[str | Reasoning | Reply]:
        for model, following in zip(self.models, [*self.models[1:], None], strict=True):
            stream, has_spoken = model.stream(_for_model(request, model.name)), False
            try:
                async for piece in stream:
                    has_spoken |= isinstance(piece, str) and piece != ""
                    yield (
                        replace(piece, model=piece.model or model.name) if isinstance(piece, Reply) else piece
                    )
                return
            except ModelError as error:
                if has_spoken or not following or error.refused or isinstance(error, ContextOverflowError):
                    raise
                logger.warning("Falling back to %s: %s", following.name, error)
            finally:
                if close := getattr(stream, "aclose", None):
                    await close()

    async def close(self) -> None:
        for model in self.models:
            if close := getattr(model, "close", None):
                await call(close)


def names_of(model: Model) -> tuple[str, ...]:
    """The names of the models that may answer when this one is asked."""
    return tuple(each.name for each in model.models) if isinstance(model, Fallback) else (model.name,)


def _for_model(request: Request, name: str) -> Request:
    """Leave out the other models' reasoning."""
    own = [replace(m, opaque=None) if m.opaque and m.opaque["model"] != name else m for m in request.messages]
    return replace(request, messages=own)
