"""Spells a pattern for Rust's engines, where `\\d`, `.` and the like have other meanings."""

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.syntax import END, START, Backreference, Concat, Either, Group, Look, Loop, Pattern


def in_rust_syntax(pattern: Pattern) -> str:
    match pattern:
        case CharSet():
            spans = "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in pattern.ranges())
            return f"[{spans}]" if spans else r"[^\x{0}-\x{10ffff}]"
        case Concat(parts):
            return "".join(map(in_rust_syntax, parts))
        case Either(options):
            return f"(?:{'|'.join(map(in_rust_syntax, options))})"
        case Loop(body, least, most):
            # The empty group is there because the engine will not repeat a bare lookaround, or nothing.
            return f"(?:{in_rust_syntax(body)}(?:|)){{{least},{'' if most is None else most}}}"
        case Group(body):
            return f"({in_rust_syntax(body)})"
        case Backreference(group):
            return rf"(?({group})\{group}|)"  # in ECMAScript, a group that took no part matched nothing
        case Look() if pattern in (START, END):
            return "^" if pattern == START else "$"
        case Look(body, ahead, negated):
            return f"(?{'' if ahead else '<'}{'!' if negated else '='}{in_rust_syntax(body)})"
