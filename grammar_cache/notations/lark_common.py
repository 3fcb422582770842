"""The terminals that `%import common` offers, as regular expressions."""

_EXPONENT = r"[eE][+-]?[0-9]+"
_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_FLOAT = rf"(?:[0-9]+{_EXPONENT}|{_DECIMAL}(?:{_EXPONENT})?)"
_NUMBER = rf"(?:{_FLOAT}|[0-9]+)"

COMMON_TERMINALS = {
    "DIGIT": r"[0-9]",
    "HEXDIGIT": r"[0-9a-fA-F]",
    "INT": r"[0-9]+",
    "SIGNED_INT": r"[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "_EXP": _EXPONENT,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": _NUMBER,
    "SIGNED_NUMBER": f"[+-]?{_NUMBER}",
    "ESCAPED_STRING": r'"(?:[^"\\\n]|\\[^\n])*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": r"[a-zA-Z_][a-zA-Z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": r"#[^\n]*",
    "CPP_COMMENT": r"//[^\n]*",
    "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/",
    "SQL_COMMENT": r"--[^\n]*",
}

LENGTHS_IN_LARK = {
    "DIGIT": 5,
    "HEXDIGIT": 21,
    "INT": 10,
    "SIGNED_INT": 24,
    "DECIMAL": 44,
    "_EXP": 31,
    "FLOAT": 126,
    "SIGNED_FLOAT": 140,
    "NUMBER": 141,
    "SIGNED_NUMBER": 155,
    "ESCAPED_STRING": 20,
    "LCASE_LETTER": 5,
    "UCASE_LETTER": 5,
    "LETTER": 15,
    "WORD": 20,
    "CNAME": 53,
    "WS_INLINE": 13,
    "WS": 12,
    "CR": 1,
    "LF": 1,
    "NEWLINE": 12,
    "SH_COMMENT": 6,
    "CPP_COMMENT": 9,
    "C_COMMENT": 13,
    "SQL_COMMENT": 7,
}
"""Of Lark's own regexes for them, which decide between alternatives that are equally wide."""
