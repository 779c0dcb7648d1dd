"""The page on the command. It walks the parser, because the layout of `format_help` differs between Pythons."""

import argparse

from adk_core.cli.command_line import build_parser


def _row(action):
    if not action.option_strings:
        names = action.dest.upper() if action.required else f"[{action.dest.upper()}]"
    else:
        value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
        names = ", ".join(action.option_strings) + (f" {value}" if action.nargs != 0 else "")
    text = f"{action.help[0].upper()}{action.help[1:]}."
    if action.required and action.option_strings:
        text += " It is required."
    if isinstance(action, argparse._AppendAction):
        text += " It may be repeated."
    cells = (f"`{names}`", text.replace("*", "`*`"))
    return "| {} | {} |".format(*(cell.replace("|", "\\|") for cell in cells))


def _table(actions):
    rows = [_row(each) for each in actions if not isinstance(each, argparse._HelpAction)]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows]) if rows else ""


def _command(name, parser):
    positional, flags, *groups = parser._action_groups
    example = parser.epilog.removeprefix("Example: ")
    blocks = [f"## {name}", parser.description, f"```sh\n{example}\n```"]
    blocks.append(_table([*positional._group_actions, *flags._group_actions]))
    for group in groups:
        blocks += [f"### {group.title.capitalize()}", group.description, _table(group._group_actions)]
    return blocks


def page():
    parser = build_parser()
    [commands] = [each.choices for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    return [
        "# Commands and flags",
        "`adk-core COMMAND --help` prints the same text, and `adk-core --version` prints the version.",
        parser.epilog,
        *(block for name, command in commands.items() for block in _command(name, command)),
    ]
