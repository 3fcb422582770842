"""A model's deployment, the routing to its replicas, and its client."""
