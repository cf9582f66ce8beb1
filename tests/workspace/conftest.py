from tests.contracts.conftest import cli  # noqa: F401
from tests.front import server  # noqa: F401
