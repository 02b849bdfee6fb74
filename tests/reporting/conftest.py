from tests.engine.conftest import toy  # noqa: F401
