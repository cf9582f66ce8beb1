from tests.front import front, server  # noqa: F401
