"""Says why nothing satisfies a schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from grammar_cache.compiled import Note
from grammar_cache.errors import ConstraintError
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.checks import Term
from grammar_cache.schema.document import NEVER, Document
from grammar_cache.schema.shapes import Object, Shape, owed_terms

_CODE = "unsatisfiable_constraint"


@dataclass
class Diagnosis:
    document: Document
    algebra: Algebra
    impossible: set[Term]
    without_example: Mapping[Shape, Note]

    def error(self, root: Term) -> ConstraintError:
        """Names the innermost value that must be there and cannot be."""
        if NEVER in root:
            return _unsatisfiable("it is 'false'", "Use a schema that allows some value")
        path = [root]
        while cause := next(self._causes(path[-1]), None):
            name, term = cause
            if NEVER in term or term in path:
                problem = "is forbidden too" if NEVER in term else "nests without end"
                owner = self._keywords(path[-1])
                return _unsatisfiable(
                    f"{name} must be there under {owner}, and {problem}", "Make it optional"
                )
            path.append(term)
        for shape in self.algebra.shapes(path[-1]):
            if note := self.without_example.get(shape):
                return ConstraintError(
                    f"No value was found that meets '{note.keyword}' at {note.pointer} and the keywords "
                    "beside it. Lower any very large count, or offer a value by 'anyOf' and 'const'.",
                    _CODE,
                )
        return _unsatisfiable(
            f"no value meets {self._keywords(path[-1])}", "Loosen one of them, or make the value optional"
        )

    def _causes(self, term: Term) -> Iterator[tuple[str, Term]]:
        """The impossible terms that `term` cannot do without, each with a name for the value it concerns."""
        for part in term:
            for keyword, inner in self.document.subschemas[part].in_place() if part >= 0 else ():
                if keyword in ("$ref", "allOf") and inner != NEVER and not self.algebra.shapes((inner,)):
                    yield "the value", (inner,)
        for shape in self.algebra.shapes(term):
            for index, owed in enumerate(owed_terms(shape)):
                if owed in self.impossible or not self.algebra.shapes(owed):
                    yield (
                        f"key {shape.mandatory[index]!r}" if isinstance(shape, Object) else f"item {index}",
                        owed,
                    )

    def _keywords(self, term: Term) -> str:
        def listed(part: int) -> str:
            subschema = self.document.subschema_of(part)
            names = ", ".join(f"'{subschema.spellings.get(name, name)}'" for name in subschema.keywords)
            return f"{'the opposite of ' * (part < 0)}{names} at {subschema.pointer or 'the root'}"

        return " and ".join(map(listed, term))


def _unsatisfiable(cause: str, remedy: str) -> ConstraintError:
    return ConstraintError(f"The schema is unsatisfiable: {cause}. {remedy}.", _CODE)
