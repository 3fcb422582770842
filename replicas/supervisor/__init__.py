"""The Serve replica's own process: starts and watches the engine and workers, and places jobs. No torch."""
