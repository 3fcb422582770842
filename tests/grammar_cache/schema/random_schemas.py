"""Random schemas and values, drawn from a world so small that the two often meet."""

KEYS = ["a", "b", "c", "ab"]
TEXTS = ["", "a", "b", "ab", "ba", "aab", "abab", "1", "é", 'a"\n', "2024-02-29", "10.0.0.1"]
NUMBERS = [-3, -1, 0, 1, 2, 3, 4, 6, 12, 0.5, 1.5, -2.25]
PATTERNS = ["^a", "b$", "a", "^[ab]*$", "^(?!a)", r"^(.+)\1$", r"\d", "^.{2}$"]
TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"]


def random_value(random, depth=2):
    kind = random.randrange(7 if depth else 4)
    if kind < 4:
        return random.choice([TEXTS, NUMBERS, NUMBERS, [None, True, False]][kind])
    if kind == 4:
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    return {key: random_value(random, depth - 1) for key in random.sample(KEYS, random.randrange(4))}


def random_schema(random, depth=3, may_recurse=False):
    if random.random() < 0.06:
        return random.random() < 0.7
    if may_recurse and random.random() < 0.06:
        return {"$ref": "#"}

    def inner():
        return random_schema(random, depth - 1, may_recurse=True)

    def beside():
        return random_schema(random, depth - 1, may_recurse)

    def some(make):
        return lambda: [make() for _ in range(random.randint(1, 3))]

    def keyed(keys, make):
        return lambda: {key: make() for key in random.sample(keys, random.randint(1, 2))}

    def one_of(options):
        return lambda: random.choice(options)

    def names():
        return random.sample(KEYS, random.randint(1, 2))

    count, bound = one_of([0, 1, 1, 2, 2, 3]), one_of(NUMBERS)
    families = {
        "number": dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound)
        | {"multipleOf": one_of([1, 2, 3, 0.5, 0.75, 0.1])},
        "string": {"minLength": count, "maxLength": count, "pattern": one_of(PATTERNS)}
        | {"format": one_of(["date", "ipv4"])},
        "array": {"minItems": count, "maxItems": count, "uniqueItems": one_of([True, True, False])},
        "object": {"required": names, "minProperties": count, "maxProperties": count}
        | {"dependentRequired": keyed(KEYS, names)},
    }
    general = {
        "type": lambda: random.sample(TYPES, random.randint(1, 3)),
        "const": lambda: random_value(random, 1),
        "enum": some(lambda: random_value(random, 1)),
    }
    if depth:
        families["array"] |= dict.fromkeys(["items", "contains", "unevaluatedItems"], inner)
        families["array"] |= {"prefixItems": some(inner), "minContains": count, "maxContains": count}
        families["object"] |= dict.fromkeys(["additionalProperties", "unevaluatedProperties"], inner)
        families["object"] |= {"patternProperties": keyed(PATTERNS, inner), "propertyNames": inner}
        families["object"] |= {"properties": keyed(KEYS, inner), "dependentSchemas": keyed(KEYS, beside)}
        general |= dict.fromkeys(["allOf", "anyOf", "oneOf"], some(beside)) | {"not": beside, "if": beside}

    family = random.choice(["number", "string", "array", "object", "object"])
    schema = {"type": family} if random.random() < 0.5 else {}
    for makers, most in ((families[family], 3), (general, random.choice([0, 1, 2]))):
        schema |= {name: makers[name]() for name in random.sample(list(makers), random.randint(0, most))}
    if family == "object" and depth and random.random() < 0.4:
        schema["properties"] = keyed(KEYS, inner)()
    if "if" in schema:
        schema |= {arm: beside() for arm in random.sample(["then", "else"], random.randint(1, 2))}
    return schema
