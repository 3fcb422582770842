"""The compiler pool's deployment, and its client."""
