"""Child processes that can be killed, forked from a server that has already loaded xgrammar."""
