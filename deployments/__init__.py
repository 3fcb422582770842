"""The Ray Serve application: its deployments, its HTTP routes, and all that runs in the ingress."""
