"""JSON Schema: from the caller's document, through typed shapes, to a grammar.

Start at `schema_grammar.py`. A new keyword needs these changes:

1. `keywords.py` lists it in its drafts, and in `_FORMS`, without which any value is accepted for it.
   `repairs.py` lists it too if a quoted value, such as "true", should be repaired.
2. If it holds subschemas, `document.py` lists it in `HOLDS_ONE`, `HOLDS_LIST` or `HOLDS_MAP`. If they apply
   to the same value, as those of `allOf` do, it goes in `IN_PLACE` too, and `algebra.py` replaces step 3.
3. `assertions.py` gives its shapes: `allowed_by`, and `refused_by` for `not`, `if` and `oneOf`. The simplest
   shape leaves it to a check: `String(deferred=(origin,))`. For the grammar to enforce it, give the shape a
   new field, merge that in `shapes.intersect`, and lower it in `schema_grammar.py`.
4. `evaluator.py` implements it if jsonschema-rs does not. That serves both the checks and the last check.
   If the reader rewrites the keyword, `last_check.py` must repeat the rewrite.
5. `examples.py` must be able to guess a value that meets it. Otherwise the branch is dropped, or the schema
   is refused as unsatisfiable.
6. `deployments/extraction/outline.py` must carry it over if it constrains a whole array or object.
7. `test_every_keyword.py` fails until it has a sample, and docs/reference/schemas.md needs a row.

`lint.py` will then refuse near spellings of the keyword as typos. The check route and endings need no change.
"""
