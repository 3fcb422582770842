"""JSON Schema: from the caller's document, through typed shapes, to a grammar.

Start at `schema_grammar.py`. A new keyword needs these changes:

1. `keywords.py` lists it in its drafts, and in `_FORMS`, without which any value is accepted for it.
   `repairs.py` lists it too if a quoted value, such as "true", should be repaired.
2. `assertions.py` gives its shapes: `allowed_by`, and `refused_by` for `not`. A new field of a shape must be
   merged in `shapes.intersect`, and lowered in `schema_grammar.py`. A keyword in `deferred` needs neither.
3. `evaluator.py` implements it if jsonschema-rs does not. That serves both the checks and the last check.
4. `examples.py` must be able to guess a value that meets it, if it is deferred. Otherwise the branch is
   dropped, or the schema is refused as unsatisfiable.
5. `deployments/extraction/outline.py` must carry it over if it constrains a whole array or object.

`lint.py` will then refuse near spellings of the keyword as typos. Samples and endings need no change.
"""
