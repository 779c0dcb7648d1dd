"""Reads the JSON file in which Claude Desktop, Claude Code, Cursor and VS Code list their MCP servers.

A file that cannot be read is an error. An entry that cannot be used costs only its own server. Values may be secret, so
a message names keys and variables, never their values.
"""

import io
import json
import logging
import os
import re
import sys
from collections import ChainMap
from pathlib import Path
from typing import Any

import attrs
from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from adk_core import Json, OptionsError
from adk_core.battery import protect_path, secrets_in
from adk_plugins.mcp.names import to_identifier
from adk_plugins.mcp.oauth import OAuth
from adk_plugins.mcp.server import Server
from adk_plugins.mcp.settings import Settings
from adk_plugins.mcp.transports import Http, Stdio, Transport

_log = logging.getLogger("adk_plugins.mcp")

_MAX_BYTES = 16 * 2**20  # Claude Code keeps its history in the same file.
_MAX_ENV_BYTES = 256 * 2**10
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])")
_VARIABLE = re.compile(r"\$\{(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_TYPES = ("stdio", "http", "streamablehttp", "sse")


def read_servers(path: Path, settings: Settings, oauth: OAuth | None) -> tuple[list[Server], list[str]]:
    """Return the enabled servers of the file at `path`, and a message for each entry that cannot be used."""
    protect_path(path, private=True)
    servers, problems = [], []
    for name, entry in _find_entries(path, _parse(path)).items():
        if isinstance(entry, dict) and (
            entry.get("disabled") in (True, "true") or entry.get("enabled") in (False, "false")
        ):
            continue
        own = attrs.evolve(settings, name=name, prefix=f"{settings.prefix}{to_identifier(name)}_")
        try:
            servers.append(_build_server(entry, _Variables(path), own, oauth))
        except OptionsError as error:
            problems.append(f"The MCP server {name!r:.80} in {path.name} cannot be used. {error}")
    if problems and settings.required:
        raise OptionsError(problems[0])
    return servers, problems


def _parse(path: Path) -> Any:
    """Return the value in a file of JSON that may have comments and trailing commas."""

    def blank(match: re.Match[str]) -> str:  # Spaces keep the line and column of an error right.
        return match[1] or re.sub(r"[^\n]", " ", match[0])

    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise OptionsError(f"A file of MCP servers may have {_MAX_BYTES // 2**20} MiB, and {path} is larger.")
        text = data.decode(json.detect_encoding(data))
        return json.loads(_TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text)))
    except OSError as error:
        problem = error.strerror
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not valid in {error.encoding}"
    except (ValueError, RecursionError) as error:
        problem = f"it is not valid JSON: {error}"
    raise OptionsError(f"Cannot read the MCP servers in {path}: {problem}.")  # The cause would hold the whole text.


def _find_entries(path: Path, document: Any) -> Json:
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)} | {"mcp": {"servers": dict(entries)}}:
            return entries
        case dict() if document and all(map(_has_address, document.values())):  # as in a Claude Code plugin
            return document
    raise OptionsError(f'{path} must have an object "mcpServers" or "servers", with an entry for each server.')


def _has_address(entry: Any) -> bool:
    return isinstance(entry, dict) and any(key in entry for key in ("command", *_URL_KEYS))


class _Variables:
    """Expands the variables of one entry. `used` collects the values from the environment, which may be secret."""

    def __init__(self, path: Path) -> None:
        folder = path.absolute().parent
        self.workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        self.used: dict[str, str] = {}
        self._built_in = {
            "workspaceFolder": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def expand(self, value: Any) -> Any:
        """Return `value` with its variables replaced, and with a number or flag as the text that it was written as."""
        if isinstance(value, list):
            return [self.expand(each) for each in value]
        if isinstance(value, dict):
            return {name: self.expand(each) for name, each in value.items() if each is not None}
        if isinstance(value, int | float):
            return json.dumps(value)
        return _VARIABLE.sub(self._look_up, value) if isinstance(value, str) else value

    def _look_up(self, match: re.Match[str]) -> str:
        name = match["name"]
        if name in self._built_in:
            return self._built_in[name]
        if name.startswith("input:"):  # VS Code would prompt for it.
            name = re.sub(r"\W", "_", name.removeprefix("input:")).upper()
        name = name.removeprefix("env:")
        value = os.environ.get(name)
        if not value and match["default"] is not None:
            return match["default"]
        if value is None:
            raise OptionsError(f"It needs the environment variable {name:.80}, which is not set.")
        self.used[name] = value
        return value


def _build_server(entry: Any, variables: _Variables, settings: Settings, oauth: OAuth | None) -> Server:
    if not _has_address(entry):
        raise OptionsError('It must be an object with a "command" or a "url".')
    given_type = entry.get("type") or entry.get("transport") or entry.get("transportType") or ""
    kind = re.sub(r"[-_]", "", str(given_type).lower())
    if kind and kind not in _TYPES:
        raise OptionsError(f'Its "type" must be "stdio", "http" or "sse", not {given_type!r:.80}.')
    transport: Transport
    if kind == "stdio" or (not kind and entry.get("command")):
        transport, oauth = _build_stdio(entry, variables), None
    else:
        url = variables.expand(next(filter(None, map(entry.get, _URL_KEYS)), ""))
        headers = variables.expand(entry.get("headers"))
        is_sse = kind == "sse" or (not kind and str(url).partition("?")[0].rstrip("/").endswith("/sse"))
        transport = Http(url, headers, sse=is_sse)
        oauth = None if transport.has_authorization else oauth
    for secret in secrets_in(env=variables.used):
        transport.add_secret(secret)
    hidden = entry.get("disabledTools") or entry.get("excludeTools") or []
    if not isinstance(hidden, list):
        raise OptionsError(f'Its "disabledTools" must be a list, not {type(hidden).__name__}.')
    return Server(transport, settings, oauth, hidden)


def _build_stdio(entry: Json, variables: _Variables) -> Stdio:
    def path_at(key: str) -> Path:
        return variables.workspace / os.path.expanduser(str(variables.expand(entry.get(key) or ".")))

    env = variables.expand(entry.get("env") or {})
    if entry.get("envFile") and isinstance(env, dict):
        env = _read_env_file(path_at("envFile")) | env
    command = variables.expand(entry.get("command"))
    command = os.path.expanduser(command) if isinstance(command, str) else command
    return Stdio(command, variables.expand(entry.get("args") or []), env, path_at("cwd"))


def _read_env_file(path: Path) -> dict[str, str]:
    """Return the variables in an `envFile`. They are expanded here, because `A=${A}${A}` doubles with each line."""
    protect_path(path, private=True)
    too_large = f'Its "envFile" is over the limit of {_MAX_ENV_BYTES >> 10} KiB'
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_ENV_BYTES + 1)
        if len(data) > _MAX_ENV_BYTES:
            raise OptionsError(f"{too_large}.")
        lines = io.StringIO(data.decode("utf-8-sig"), newline=None)
    except (OSError, UnicodeDecodeError) as error:
        raise OptionsError(f'Its "envFile" cannot be read: {type(error).__name__}.') from None
    values: dict[str, str] = {}
    known = ChainMap(values, dict(os.environ))
    room = _MAX_ENV_BYTES
    for binding in parse_stream(lines):
        if binding.error:
            _log.warning("Line %d of %s is skipped, because it sets no variable.", binding.original.line, path)
        elif binding.key is not None and binding.value is not None:
            pieces = [each.resolve(known) for each in parse_variables(binding.value)]
            if (room := room - sum(map(len, pieces))) < 0:
                raise OptionsError(f"{too_large} once its variables are expanded.")
            values[binding.key] = "".join(pieces)
    return values


def default_oauth(settings: Settings) -> OAuth | None:
    """Return a sign-in with the browser if one person at a terminal uses the servers, as in the programs above."""
    return OAuth() if settings.user is None and sys.stderr is not None and sys.stderr.isatty() else None
