"""Parses the command line, runs the chosen command, and turns its outcome into an exit status."""

import argparse
import asyncio
import io
import os
import re
import sys
from collections.abc import Coroutine, Sequence
from importlib import metadata
from typing import Any

from adk_core.cli import demo, inspect_command, plugin_commands, run_commands
from adk_core.errors import AdkError, OptionsError
from adk_core.redaction.exception_text import describe_error

_FILE_HELP = "an agent file, such as agent.toml; the flags change what it says"
_EPILOG = (
    "The exit status is 1 after an error, which is one line on standard error, and 2 for a wrong command line. "
    "Give keys through the environment, since other users of a machine can see a command's arguments."
)
_JSON_HELP = {
    "inspect": "print JSON for programs, with nothing left out",
    "render": "print a JSON object with the body, the repairs and, with --profile, the profile",
    "plugins": "print a JSON list with the kind, name, distribution, version, state and error of each",
    "hooks": "print a JSON object that lists the name, kind and wrapper of each hook's implementations",
}


def _validate_text(argument: str) -> str:
    """Return `argument`. Reject it if it has lone surrogates, which stand for bytes that Python could not decode."""
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError(f"it has bytes that are not valid {sys.getfilesystemencoding()}") from None
    return argument


def _add_model_arguments(command: argparse.ArgumentParser, *, takes_file: bool = True) -> None:
    if takes_file:
        command.add_argument("file", type=_validate_text, nargs="?", help=_FILE_HELP)
    command.add_argument(
        "-m",
        "--model",
        type=_validate_text,
        required=not takes_file,
        help="the model as battery:model-id, such as openai:gpt-6.1-sol",
    )
    command.add_argument(
        "-o",
        "--option",
        type=_validate_text,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="set an option to text or JSON; a dot reaches inside an option, as in retry.max_attempts=5",
    )
    command.add_argument("-s", "--system", type=_validate_text, metavar="TEXT", help="the system prompt")


def _add_store_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--store", metavar="FILE", help="the SQLite file that stores the conversation")
    command.add_argument(
        "-c",
        "--conversation",
        type=_validate_text,
        metavar="ID",
        help="the id of the stored conversation to begin or continue",
    )


def _add_recording_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--record", metavar="FILE", help="record the model calls in FILE, or replay it if it exists")
    command.add_argument(
        "--record-mode",
        choices=("auto", "record", "replay", "append"),
        help="how --record uses FILE: record replaces it, append adds to it, and replay requires it",
    )


def _parse_count(argument: str) -> int:
    if not argument.isdecimal() or int(argument) < 1:
        raise argparse.ArgumentTypeError(f"it must be a whole number of at least 1, not {argument!r}")
    return int(argument)


_BATCH_FLAGS: dict[str, dict[str, Any]] = {
    "--batch": {
        "metavar": "FILE",
        "help": 'the prompts, with a row such as {"prompt": "Hi."} on each line; - reads standard input',
    },
    "--output": {
        "metavar": "FILE",
        "help": "the file for the results, by default NAME.results.jsonl beside the input; its store is FILE.db",
    },
    "--concurrency": {"metavar": "N", "type": _parse_count, "help": "how many prompts run at once, by default 8"},
    "--budget-tokens": {
        "metavar": "N",
        "type": int,
        "help": "a limit on the tokens of the whole batch, including its earlier runs",
    },
    "--budget-dollars": {
        "metavar": "X",
        "type": float,
        "help": "a limit on the cost of the whole batch, including its earlier runs",
    },
    "--approve": {
        "metavar": "KEY",
        "action": "append",
        "help": "approve the waiting call with this key; the key all stands for the rest",
    },
    "--deny": {
        "metavar": "KEY",
        "action": "append",
        "help": "deny the waiting call with this key; the key all stands for the rest",
    },
    "--keep-answers": {
        "action": "store_true",
        "default": None,
        "help": "continue the batch although the agent has changed",
    },
}


def _run(arguments: argparse.Namespace) -> Coroutine[Any, Any, None]:
    if arguments.batch is not None:
        from adk_core.cli.batch.batch_command import run_batch  # A single prompt should not wait for this import.

        return run_batch(arguments)
    for flag in _BATCH_FLAGS:
        if getattr(arguments, flag[2:].replace("-", "_")) is not None:
            raise OptionsError(f"{flag} needs --batch FILE.")
    return run_commands.run(arguments)


def _chat(arguments: argparse.Namespace) -> None:
    from adk_core.cli.chat.command import chat  # This import is slow, and no other command needs it.

    chat(arguments)


def _serve(arguments: argparse.Namespace) -> Coroutine[Any, Any, None]:
    from adk_core.cli.serve_command import serve  # It imports uvicorn, which no other command needs.

    return serve(arguments)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser for all commands. Each command sets `command` to the function that runs it."""
    parser = argparse.ArgumentParser(
        prog="adk-core",
        description="Run a model, and see what plugins and batteries do to its requests.",
        epilog=_EPILOG,
    )
    parser.add_argument("--version", action="version", version=f"adk-core {metadata.version('adk-core')}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def add(name: str, function: object, summary: str, example: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, epilog=f"Example: adk-core {example}", allow_abbrev=False
        )
        command.set_defaults(command=function)
        return command

    add("demo", demo.demo, "run the real loop against a scripted model, with no key or download", "demo")

    run = add(
        "run",
        _run,
        "stream the answer to a prompt to standard output, and repairs to standard error",
        'run -m openai:gpt-6.1-sol "Name a prime."',
    )
    _add_model_arguments(run)
    _add_store_arguments(run)
    _add_recording_arguments(run)
    run.add_argument(
        "prompt",
        type=_validate_text,
        nargs="?",
        help="what to ask; - reads standard input; omit it to continue a stored conversation",
    )
    batch = run.add_argument_group("many prompts", "Run the same command again to go on where it stopped.")
    for flag, settings in _BATCH_FLAGS.items():
        batch.add_argument(flag, **settings)

    chat = add("chat", _chat, "talk with a model that can use tools", "chat -m openai:gpt-6.1-sol --tools tools.py")
    _add_model_arguments(chat)
    _add_store_arguments(chat)
    _add_recording_arguments(chat)
    for flag, value, summary in (
        ("--tools", "FILE", "run this Python file, and offer its list named tools, or else its public @tool functions"),
        ("--mcp", "SERVER", "an MCP server's URL or command, or an mcpServers .json file; calls need approval"),
        ("--allow", "TOOL", "let a tool run without approval, unless a guardrail asks; * stands for any text"),
    ):
        chat.add_argument(flag, action="append", default=[], metavar=value, help=summary)

    serve = add("serve", _serve, "serve an agent as a web chat, or as an MCP server", "serve agent.toml")
    _add_model_arguments(serve)
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on, by default 127.0.0.1; any but loopback needs a token in ADK_SERVE_TOKEN",
    )
    serve.add_argument("--port", type=int, help="the port to listen on, by default 8000; 0 picks a free one")
    serve.add_argument(
        "--store",
        metavar="FILE",
        help="the SQLite file for the chats, by default agent-chats.db beside agent.toml, or else chats.db",
    )
    serve.add_argument(
        "--mcp",
        action="store_true",
        help="serve the agent over MCP: on standard input and output or, with --port, at /mcp beside the chat",
    )
    serve.add_argument("--inspect", action="store_true", help="record every run, and add a view of them to the page")

    inspect = add(
        "inspect",
        inspect_command.inspect,
        "show what a recorded run sent and got back, and which plugin changed what",
        "inspect run.jsonl --step 3",
    )
    inspect.add_argument("file", help="a recording, as --record or the plugin Recording writes it")
    part = inspect.add_mutually_exclusive_group()
    part.add_argument(
        "--step",
        metavar="[RUN.]STEP",
        help="show one step: its changes, how its request differs from the one before, and its response",
    )
    part.add_argument("--plugin", metavar="NAME", help="show the changes of one plugin")
    inspect.add_argument("--request", action="store_true", help="with --step, print the whole request as JSON")
    inspect.add_argument("--all", action="store_true", help="leave out no step, and shorten no line")

    render = add(
        "render",
        run_commands.render,
        "show the request body and repairs for a saved conversation, without sending it",
        "render -m anthropic:claude-sonnet-5-5 chat.json",
    )
    _add_model_arguments(render, takes_file=False)
    render.add_argument(
        "--profile", action="store_true", help="also print the model's profile, which is what the kit knows about it"
    )
    render.add_argument(
        "--from",
        dest="source",
        type=_validate_text,
        metavar="BATTERY",
        help="the battery, or battery:model-id, whose wire the request is in; by default the battery of -m",
    )
    render.add_argument("file", help="a stored conversation, a request body or its messages; - reads standard input")

    add("plugins", plugin_commands.plugins, "list the installed batteries and plugins, broken ones too", "plugins")
    hooks = add(
        "hooks", plugin_commands.hooks, "list who implements each hook, first to last", "hooks -m openai:gpt-6.1-sol"
    )
    hooks.add_argument("-m", "--model", type=_validate_text, help="include the battery of this battery:model-id")

    for name, summary in _JSON_HELP.items():
        commands.choices[name].add_argument("--json", action="store_true", help=summary)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return the exit status."""
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse leaves an optional positional argument over if a flag stands between it and the one before.
    if len(rest) == 1 and getattr(arguments, "prompt", "") is None and not re.fullmatch(r"-\S+", rest[0]):
        arguments.prompt = rest.pop()
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if work := arguments.command(arguments):  # `chat` runs its own event loop and returns None.
            asyncio.run(work)
        sys.stdout.flush()
    except AdkError as error:
        print(f"adk-core: {describe_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has exited, as `head` does. Flushing on exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
