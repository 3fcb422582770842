from tests.e2e.conftest import handle, http, server  # noqa: F401
