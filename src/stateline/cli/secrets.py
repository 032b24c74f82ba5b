"""The option `--reveal`, and the masking that it switches off."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from stateline.log.ledger import Ref
from stateline.sessions.masked import mask_for
from stateline.state.mask import Mask

T = TypeVar("T")

Reveal = Annotated[bool, typer.Option("--reveal", help="Show secrets, which are masked otherwise.")]


def masker(masked: Callable[[Mask, T], T], ref: Ref, reveal: bool) -> Callable[[T], T]:
    """Call it after reading what is to be shown, so that the mask knows every secret of that."""
    if reveal:
        return lambda value: value
    mask = mask_for(ref)
    return lambda value: masked(mask, value)
