from tests.e2e.conftest import client, handle, http, server  # noqa: F401
