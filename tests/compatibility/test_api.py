from tests.compatibility.surface import PINNED, surface


def test_the_public_api_is_the_pinned_one():
    """A line may gain an optional argument, and lines may be added. Anything else breaks users' programs."""
    assert surface() == PINNED.read_text("utf-8").splitlines()
