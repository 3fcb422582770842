"""The `gramserve` command. Its parts import Ray and torch only when they run, so that help comes at once."""

import click

import gramserve.command.shadowing  # noqa: F401 (it must run before the subcommands import the server)
from gramserve.command import batch, check, evaluate, serve


class _WithRayServe(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if command := super().get_command(ctx, cmd_name):
            return command
        from gramserve.command.ray_serve import ray_commands

        return ray_commands().get(cmd_name)


@click.group(
    cls=_WithRayServe,
    commands=[serve.serve, check.check, batch.batch, evaluate.evaluate],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Ray Serve's commands work too: run, deploy, status, config, build, start and shutdown.",
)
@click.version_option(package_name="gramserve")
def main() -> None:
    """Makes a language model answer inside a JSON Schema, a regex, a grammar or a tool's signature."""
