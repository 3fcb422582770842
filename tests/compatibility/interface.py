"""Lists all that a user's program may depend on, as lines of text that a later release must still have."""

import inspect
from importlib import import_module
from unittest.mock import patch

DOCUMENTED = {
    "deployments.app": ["build"],
    "gramserve": ["Client", "ClosedEarlyError", "GramserveError"],
}


def fields(schema, definitions, path):
    """Each key under `path`, with its default and the values that it names."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if values := schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield from (f"{path} may be {value!r}" for value in values)
    for branch in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])):
        yield from fields(branch, definitions, path)
    for name, held in schema.get("properties", {}).items():
        default = held.get("default")
        yield f"{path}.{name}"
        if isinstance(default, bool | int | float | str):
            yield f"{path}.{name} is {default!r} by default"
        if name in schema.get("required", ()):
            kind = schema["properties"].get("type", {}).get("const")
            yield f"{path}.{name} is required" + (f" if {path}.type may be {kind!r}" if kind else "")
        yield from fields(held, definitions, f"{path}.{name}")


def routes(app):
    document = app.openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}"
            if body := operation.get("requestBody"):
                schema = body["content"]["application/json"]["schema"]
                yield from fields(schema, document["components"]["schemas"], path)


def config_keys(config):
    schema = config.model_json_schema()
    return fields(schema, schema["$defs"], "args")


def metric_names(metrics_class):
    with patch(f"{metrics_class.__module__}.metrics") as ray_metrics:
        metrics_class()
    return [f"{kind} {arguments[0]}" for kind, arguments, _ in ray_metrics.method_calls]


def arguments(name, function):
    """The ways to call it. A positional argument's name is no promise, and nor is a keyword's position."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for index, each in enumerate(parameters):
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{name}: argument {index}"
        if each.kind is each.VAR_KEYWORD:
            yield f"{name}: other keywords"
        yield f"{name}: keyword {each.name}"
        if each.default is not each.empty:
            yield f"{name}: keyword {each.name}={each.default!r}"
    yield name


def methods(name, kind):
    for method, function in inspect.getmembers(kind, inspect.isfunction):
        if not method.startswith("_"):
            yield from arguments(f"{name}.{method}", function)


def python_names():
    for module, names in DOCUMENTED.items():
        for name in names:
            found = getattr(import_module(module), name)
            yield from arguments(f"{module}.{name}", found)
            yield from methods(f"{module}.{name}", found) if inspect.isclass(found) else ()


def interface(app, config, ingress, metrics):
    return {
        *routes(app),
        *config_keys(config),
        *methods("handle", ingress),
        *metric_names(metrics),
        *python_names(),
    }
