"""`gramserve check`: gives the check route's verdict on a schema, with no server."""

import asyncio
import json
from typing import Any

import click

from grammar_cache.compiled import Verdict
from grammar_cache.errors import ConstraintError
from grammar_cache.request_errors import GramserveError
from gramserve.batch.tasks import note_line
from gramserve.command.models import DEFAULT_MODEL, without_traceback
from gramserve.command.schemas import opened_schema


@click.command(short_help="Check a schema, with no server.")
@click.argument("schema")
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="Its tokenizer counts the budget.")
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Fail if no answer is sure to fit.")
@click.option("--strict", is_flag=True, help="Fail if there is any note.")
@click.option("--json", "as_json", is_flag=True, help="Print the check route's reply.")
def check(schema: str, model: str, max_tokens: int | None, strict: bool, as_json: bool) -> None:
    """Prints the notes and the least budget of SCHEMA: a JSON or YAML file, or module:PydanticModel.

    It exits with 0 if the schema can be served, and otherwise with 1.
    """
    from deployments.wire.check import check_reply

    try:
        with opened_schema(schema) as opened:
            verdict = _vet(opened.schema, model)
    except (GramserveError, ConstraintError) as error:
        if as_json:
            click.echo(json.dumps(GramserveError(400, error.message, error.code).body))
        raise click.ClickException(f"{schema} is refused. {error.message}") from None
    reply = check_reply(verdict, [])
    if as_json:
        click.echo(json.dumps(reply))
    else:
        for note in reply["notes"]:
            click.echo(note_line(note))
        click.echo(f"{schema} can be served. Its least budget is {verdict.min_budget} tokens with {model}.")
    if max_tokens and verdict.min_budget > max_tokens:
        raise click.ClickException(f"The least budget of {verdict.min_budget} is more than --max-tokens.")
    if strict and verdict.notes:
        raise click.ClickException("--strict allows no notes.")


def _vet(schema: Any, model: str) -> Verdict:
    from deployments.wire.check import CheckRequest
    from grammar_cache.forking.children import start_fork_server
    from grammar_cache.model_families import CALL_MARKERS
    from grammar_cache.pool.compiler_pool import CompilerPool
    from grammar_cache.pool.settings import PoolSettings
    from grammar_cache.tokens.loading import load_vocabulary
    from replicas.model.checkpoints.files import model_folder

    constraint = CheckRequest.parse({"json_schema": json.dumps(schema)}).constraint("refuse")
    assert constraint
    start_fork_server()
    with without_traceback():
        vocabulary = load_vocabulary(model_folder(model), CALL_MARKERS)

    async def in_a_pool() -> Verdict:
        """Compiles in a pool, so that the server's time and memory limits apply."""
        pool = CompilerPool({model: vocabulary}, PoolSettings(workers=1))
        try:
            await pool.start()
            return (await pool.compile(model, constraint)).verdict
        finally:
            pool.close()

    return asyncio.run(in_a_pool())
