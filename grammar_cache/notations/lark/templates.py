"""Writes out a Lark grammar's templates: `list{NAME}` becomes a rule of its own."""

from grammar_cache.notations.lark import syntax as ast
from grammar_cache.notations.lark.syntax import Expression, LarkSyntax, is_terminal

MAX_INSTANCES = 1_000


def expanded_rules(syntax: LarkSyntax) -> dict[str, Expression]:
    """The body of each rule, in the order written, and then of each use of a template."""
    instances: dict[ast.Instance, str] = {}
    pending: list[tuple[str, Expression, dict[str, Expression]]] = [
        (name, body, {})
        for name, body in syntax.definitions.items()
        if not is_terminal(name) and name not in syntax.parameters
    ]

    def expanded(expression: Expression, bound: dict[str, Expression]) -> Expression:
        match expression:
            case ast.Series(items):
                return ast.Series(tuple(expanded(item, bound) for item in items))
            case ast.Options(options):
                return ast.Options(tuple(expanded(option, bound) for option in options))
            case ast.Counted(item, least, most):
                return ast.Counted(expanded(item, bound), least, most)
            case ast.Name(name):
                return bound.get(name, expression)
            case ast.Instance(name, arguments, at):
                return instance(ast.Instance(name, tuple(expanded(each, bound) for each in arguments), at))
        return expression

    def instance(use: ast.Instance) -> ast.Name:
        if use not in instances:
            if len(instances) == MAX_INSTANCES:
                problem = f"templates are used in more than {MAX_INSTANCES:,} ways, which is the limit"
                raise syntax.scanner.error(problem, use.at)
            instances[use] = f"{use.name}{{{len(instances)}}}"
            bound = dict(zip(syntax.parameters[use.name], use.arguments, strict=True))
            pending.append((instances[use], syntax.definitions[use.name], bound))
        return ast.Name(instances[use], use.at)

    return {name: expanded(body, bound) for name, body, bound in pending}
