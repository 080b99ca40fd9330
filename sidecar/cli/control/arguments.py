"""The arguments of `retry`, `skip`, `pause`, `resume` and `group drain`. It imports no Kafka client."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from importlib import import_module

_KEY_HELP = "the record key, literal or percent-encoded"


def add_commands(
    commands: _SubParsersAction[ArgumentParser], group_commands: _SubParsersAction[ArgumentParser]
) -> None:
    retry = _add_command(commands, "retry", "make waiting retries due now")
    skip = _add_command(commands, "skip", "dead-letter the record that blocks a key")
    retry.add_argument("--key", help=_KEY_HELP)
    skip.add_argument("--key", required=True, help=_KEY_HELP)
    for command in (retry, skip):
        command.add_argument("--topic", help="only records of this source topic")
        command.add_argument("--route", help="only records of this route")
    retry.add_argument("--all", action="store_true", help="required when there is no filter")
    skip.add_argument("--all", action="store_true", help="also the key's other waiting records")
    for action, summary in {
        "pause": "stop delivering on every pod, until `resume`",
        "resume": "undo `pause` and `group drain`",
    }.items():
        selectors = _add_command(commands, action, summary).add_mutually_exclusive_group()
        selectors.add_argument("--topic", help="only this source topic")
        selectors.add_argument("--route", help="only this route")
    _add_command(group_commands, "drain", "stop reading the sources, and wait until no record is pending")


def _add_command(commands: _SubParsersAction[ArgumentParser], action: str, summary: str) -> ArgumentParser:
    command = commands.add_parser(action, help=summary, description=summary)
    command.set_defaults(run=_run_command, action=action, key=None, topic=None, route=None, all=False)
    command.add_argument("--dry-run", action="store_true", help="print the result, and change nothing")
    command.add_argument("--json", action="store_true", help="print one object")
    return command


def _run_command(args: Namespace) -> int:
    exit_code: int = import_module("sidecar.cli.control.main").main(args)
    return exit_code
