"""What can go wrong with a constraint."""


class ConstraintError(Exception):
    """The caller's constraint cannot be served. The message says why, where, and what to do instead."""

    def __init__(self, message: str, code: str = "invalid_constraint") -> None:
        # An exception crosses a process boundary only with all its arguments in `args`.
        super().__init__(message, code)
        self.message = message
        self.code = code

    def __str__(self) -> str:
        return self.message


class CompilerLostError(ConstraintError):
    """The compiler's child was killed from outside, which need not be the constraint's fault."""


class TooSlowError(ConstraintError):
    """One token of an answer passed the limit on CPU time."""

    @classmethod
    def after(cls, seconds: float) -> "TooSlowError":
        return cls(
            f"Following the constraint took over {seconds:g} s for one token. Make it smaller, or use "
            "fewer alternatives that start alike.",
            "constraint_too_complex",
        )


class CompilerBugError(Exception):
    """The compiler raised an unexpected exception. The argument is the child's traceback."""


class PoolBusyError(Exception):
    """Too many constraints are waiting for a compiler, or a compile is starved of CPU time."""


class InvalidAnswerError(Exception):
    """A finished answer breaks its constraint. This is always a bug of ours."""


def schema_error(
    pointer: str, keyword: str, problem: str, remedy: str, code: str = "invalid_schema"
) -> ConstraintError:
    """`pointer` leads to the schema that holds `keyword`."""
    return ConstraintError(
        f"Schema keyword '{keyword}' at {join_pointer(pointer, keyword)} {problem}. {remedy}.", code
    )


def join_pointer(pointer: str, step: str | int) -> str:
    return f"{pointer}/{str(step).replace('~', '~0').replace('/', '~1')}"


class UnknownConstraintError(Exception):
    """A constraint was named by its key alone, and no cache has it."""
