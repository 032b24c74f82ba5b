from tests.support.local_model import local_model_url  # noqa: F401
