"""How a replica's processes talk: messages over sockets, and masks in shared memory. No torch."""
