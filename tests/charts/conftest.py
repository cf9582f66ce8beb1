from tests.contracts.conftest import cli  # noqa: F401
