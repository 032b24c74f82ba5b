import pickle

import pytest

from stateline.state.errors import ConflictError, SessionNotFoundError, StateValidationError


@pytest.mark.parametrize(
    "error",
    [SessionNotFoundError("s"), ConflictError("Clash", ["a"]), StateValidationError.at("a", "is bad")],
)
def test_an_error_crosses_processes_unchanged(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
