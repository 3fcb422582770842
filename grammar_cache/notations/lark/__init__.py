"""Lark grammars, with llguidance's additions such as `%json`."""
