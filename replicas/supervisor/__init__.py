"""The replica's own process: it starts and watches the others, and places jobs. It loads no torch."""
