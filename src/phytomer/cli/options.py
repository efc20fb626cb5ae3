"""Generation of a command's options from its settings class, and one-line error reporting."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import Field, fields
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn, get_args

import click

from phytomer.errors import PhytomerError, SettingError
from phytomer.settings.batch import BatchSettings, read_config

SOME_FAILED, WRONG_USAGE = 1, 2  # Exit statuses.

PATH_TYPE = click.Path(path_type=Path, readable=False)

inputs_argument = partial(
    click.argument,
    "inputs",
    nargs=-1,
    type=PATH_TYPE,
    required=True,
    metavar="INPUT...",
    help="Files, or directories of them.",
    callback=lambda _context, _parameter, paths: list(paths),
)
output_option = partial(
    click.option,
    "--output",
    "-o",
    type=PATH_TYPE,
    required=True,
    metavar="DIR",
    help="The directory for the results.",
)


def build_command(name: str, command: Callable[..., None]) -> click.Command:
    """Return `command` as `name`, with an option for each field of its `settings` parameter."""
    settings_class = inspect.get_annotations(command).get("settings")
    options = list(map(_build_option, fields(settings_class))) if settings_class else []

    @click.command(name)
    @wraps(command)
    def run_command(**arguments: Any) -> None:
        try:
            values = {option.name: arguments.pop(option.name) for option in options}
            settings = {"settings": settings_class(**values)} if settings_class else {}
        except SettingError as error:
            prefix = f"{arguments['inputs'][0]}: " if arguments.get("inputs") else ""
            exit_with_error(f"{prefix}{error}", WRONG_USAGE)
        try:
            command(**arguments, **settings)
        except PhytomerError as error:
            exit_with_error(
                str(error), WRONG_USAGE if isinstance(error, SettingError) else SOME_FAILED
            )

    run_command.params += options
    if settings_class and issubclass(settings_class, BatchSettings):
        run_command.params.append(_build_config_option(settings_class))
    return run_command


def exit_with_error(message: str, exit_status: int) -> NoReturn:
    """Print `message` as an error, and end the command with `exit_status`."""
    print(f"error: {message}", file=sys.stderr)
    sys.exit(exit_status)


def _build_config_option(settings_class: type[BatchSettings]) -> click.Option:
    """Return `--config`, which is parsed first so that it can replace the other defaults."""

    def load_defaults(
        context: click.Context, _parameter: click.Parameter, path: Path | None
    ) -> None:
        if path is None:
            return
        try:
            options = read_config(path, settings_class.command)
        except SettingError as error:
            exit_with_error(str(error), WRONG_USAGE)
        valid_names = {"inputs", "output", *(setting.name for setting in fields(settings_class))}
        for name in sorted(options.keys() - valid_names):
            exit_with_error(f"{path}: {settings_class.command} has no setting {name}", WRONG_USAGE)
        # As a string, a value is validated just as if it had been typed.
        inputs = options.pop("inputs", [])
        context.default_map = {
            name: ",".join(map(str, value)) if isinstance(value, list) else str(value)
            for name, value in options.items()
        } | ({"inputs": [inputs] if isinstance(inputs, str) else inputs} if inputs else {})

    return click.Option(
        ["--config"],
        type=PATH_TYPE,
        metavar="FILE",
        help="Settings from TOML, or from a run.json to repeat that run. Options given here win.",
        callback=load_defaults,
        is_eager=True,
        expose_value=False,
    )


def _build_option(setting: Field[Any]) -> click.Option:
    metadata, value_type = setting.metadata, (*get_args(setting.type), setting.type)[0]
    return click.Option(
        ["--" + setting.name.replace("_", "-")],
        type=value_type,
        is_flag=value_type is bool,
        default=setting.default,
        help=("Published method. " if metadata["published"] else "") + metadata["description"],
        metavar="|".join(metadata["choices"]) if metadata["choices"] else None,
    )
