"""Every error that Stateline raises."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from stateline.state.scopes import HIDDEN, described


class StatelineError(Exception):
    """The root of all Stateline errors."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses build their text from other arguments, so unpickling must skip __init__.
        return Exception.__new__, (type(self), *self.args), {**vars(self), "args": self.args}


class SessionNotFoundError(StatelineError):
    """The session, branch or version does not exist."""

    def __init__(self, what: str) -> None:
        super().__init__(f"Session not found: {what}")


class SessionExistsError(StatelineError):
    """The session or branch exists already."""


class Problem(NamedTuple):
    """One reason for refusing a write."""

    path: str
    """The dotted path of the value that is wrong, such as `memory.user.name`."""
    text: str
    """What is wrong with the value."""
    may_quote: bool = False
    """Whether the text comes from your own code, and so may quote values that the model must not see."""


class StateValidationError(StatelineError):
    """A write or an argument breaks the schema or a limit. Nothing was stored.

    Attributes:
        problems: Each thing that is wrong, as a `Problem`.
        paths: The dotted path of each problem.
    """

    def __init__(self, *problems: Problem) -> None:
        self.problems = problems
        self.paths = [problem.path for problem in problems]
        super().__init__(_explain(problems))

    @classmethod
    def at(cls, path: str, text: str, *, may_quote: bool = False) -> Self:
        return cls(Problem(path, text, may_quote))

    @property
    def redacted(self) -> str:
        """The text without anything that could quote a value."""
        return _explain(
            [p._replace(text="breaks a rule of the schema") if p.may_quote else p for p in self.problems]
        )


class UnknownFieldError(StateValidationError):
    """A write names a field that is stored and that this code lacks. Newer code would probably take it."""


class ConflictError(StatelineError):
    """The write was based on a state that has changed, or contradicts an earlier one. Nothing was stored.

    Attributes:
        paths: The dotted paths that clash or have changed. It is empty if the conflict is not about values.
    """

    def __init__(self, text: str, paths: Iterable[str] = ()) -> None:
        self.paths = list(paths)
        super().__init__(text)


class VersionConflictError(ConflictError):
    """The branch is not at the version that was expected."""


class SharedConflictError(VersionConflictError):
    """The write changes a shared value that has changed since the expected version."""

    by_number = False
    """The version was a bare number, which does not say what shared values were read with it."""


class SessionBusyError(StatelineError):
    """Another turn holds the session."""


class SchemaError(StatelineError):
    """Something is wrongly declared, or the stored data does not fit this code."""


class ModelError(StatelineError):
    """A request to the model failed, and retrying it did not help or would not."""

    status: int | None = None
    """The HTTP status with which the provider answered, if it did."""
    refused: bool = False
    """Whether the request or the settings are at fault, and not a provider that is down or busy."""
    session_id: str | None = None
    """The session whose turn failed. To try the turn again, pass it to `Agent.resume`, with any `branch`."""


class ContextOverflowError(ModelError):
    """The request is longer than the model can read."""


class StoreError(StatelineError):
    """The database failed, and retrying did not help. A write may or may not have been stored."""


class NoDatabaseError(StoreError):
    """The database's file does not exist, and the store was told not to create it."""


class EncryptionKeyError(StoreError):
    """The store needs a key that this process lacks, or a key is malformed. Nothing was written."""


class DamageError(StoreError):
    """A stored commit or snapshot is missing, fails its checksum, or does not fit those before it."""

    def __init__(self, session: str, version: int) -> None:
        self.session = session
        other_way = (
            "" if session.startswith(HIDDEN) else ", or copy or fork the session at an earlier version"
        )
        super().__init__(
            f"The log is damaged at version {version} of {described(session)}. Run `stateline check` to see"
            f" where. Then restore a backup{other_way}."
        )


class TemporalError(StatelineError):
    """Temporal did not answer in time, or refused."""


class MissingExtraError(StatelineError):
    """A feature needs an extra that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        self.extra, self.command = extra, f"pip install '.[{extra}]'"
        super().__init__(
            f"{feature} needs the {extra!r} extra. In your copy of Stateline, run: {self.command}"
        )


def suggest(word: object, known: Iterable[str], *, cutoff: float = 0.6) -> str:
    """A hint to append to an error about a misspelt name, or nothing."""
    close = closest(word, known, cutoff=cutoff)
    return "" if close is None else f" (did you mean {close!r}?)"


def closest(word: object, known: Iterable[str], *, cutoff: float) -> str | None:
    """The known name that is most like a word, in any case, or None if none is alike enough."""
    from difflib import get_close_matches  # Only an error needs this.

    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(str(word)[:100].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def _explain(problems: Sequence[Problem]) -> str:
    shown = [f"{p.path[:200]}: {p.text}" for p in problems[:20]]
    if len(problems) > len(shown):
        shown.append("and more")
    return "Validation failed: " + "; ".join(shown)
