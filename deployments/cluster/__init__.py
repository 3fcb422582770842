"""What all deployments share: retries, status and metrics."""
