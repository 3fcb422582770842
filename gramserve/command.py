"""The `gramserve` command. Its parts import Ray and torch only when they run, so that help comes at once."""

import click

from gramserve.commands.batch import batch
from gramserve.commands.check import check
from gramserve.commands.evaluate import evaluate
from gramserve.commands.serve import serve


class _WithRayServe(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if own := super().get_command(ctx, cmd_name):
            return own
        from deployments.command import ray_commands

        return ray_commands().get(cmd_name)


@click.group(
    cls=_WithRayServe,
    commands=[serve, check, batch, evaluate],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Ray Serve's commands work too: run, deploy, status, config, build, start and shutdown.",
)
@click.version_option(package_name="gramserve")
def main() -> None:
    """Makes a language model answer inside a JSON Schema, a regex, a grammar or a tool's signature."""
