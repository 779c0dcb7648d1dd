"""Reads an agent file: a TOML file whose keys are the arguments of `Agent`.

- Every error names the file and the line of the key that is wrong, and never shows a value from the environment.
- A path in the file is relative to the file, whatever the current folder is.
- A secret is not written in the file. `{ env = "NAME" }` stands for the value of that environment variable.
"""

import contextlib
import inspect
import os
import pkgutil
import re
import tomllib
import typing
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any

from adk_core import limits
from adk_core._util.charsets import CharsetError, decode_text
from adk_core._util.protected_paths import protect_path
from adk_core._util.validation import suggestion
from adk_core.dispatch.discovery import load_battery, load_toolset, load_toolset_factory
from adk_core.errors import AdkError, OptionsError
from adk_core.loop.config import read_options, split_model
from adk_core.redaction.exception_text import describe_error
from adk_core.redaction.redactor import Redactor
from adk_core.tools.tool_files import PythonFile

_KeyPath = tuple[str | int, ...]

# The type of each top-level key's value. Each list holds strings.
_KEYS: dict[str, type] = {
    "model": str,
    "name": str,
    "description": str,
    "system_prompt": str,
    "standing_instructions": list,
    "tools": list,
    "handoffs": list,
    "max_steps": int,
    "output_type": str,
    "output_retries": int,
    "installed_plugins": list,
    "options": dict,
    "plugins": dict,
}
_TYPE_NAMES = {str: "a string", list: "a list of strings", int: "a whole number", dict: "a table"}
_EXPLICIT_PATH = re.compile(r"\.\.?(/.*)?")
_MAX_KEY_SEARCHES = 50  # Finding a key's line parses the file once for each place where its name occurs.


class AgentFileError(OptionsError):
    """An error that already names its file, so a file that refers to that one does not add its own line."""


class AgentLoader:
    """Makes the agent of a file, and of the files that it names, by calling `make_agent`. Each file is read once."""

    def __init__(self, make_agent: Callable[..., Any]) -> None:
        self._make_agent = make_agent
        self._agents: dict[Path, Any] = {}  # `None` while a file's tools are being loaded
        self._python_files: dict[Path, PythonFile] = {}
        self._handoffs: list[tuple[Any, _File]] = []

    def load(self, path: Path) -> Any:
        agent = self._agent(path)
        for source, file in self._handoffs:  # They come last, because two agents may hand over to each other.
            for name in file.table.get("handoffs", ()):
                with file.errors_at("handoffs"):
                    target = self._agent(file.resolve(name))
                    if target.name is None:
                        raise OptionsError(f"{name} is in `handoffs`, so it needs a `name`.")
                    source.handoffs.append(target)
        return agent

    def _agent(self, path: Path) -> Any:
        key = path.resolve()
        if key not in self._agents:
            self._agents[key] = None
            protect_path(path)
            protect_path(path.parent / f"{path.stem}-chats.db", private=True)  # `serve` may have left it there.
            self._agents[key] = self._build(file := _File(path))
            self._handoffs.append((self._agents[key], file))
        if self._agents[key] is None:
            raise OptionsError(f"{path} is among its own tools, directly or through other agent files.")
        return self._agents[key]

    def _build(self, file: "_File") -> Any:
        arguments = file.read_arguments()
        arguments.pop("handoffs", None)
        arguments["plugins"] = _load_toolsets(file, arguments.get("plugins", {}))
        _validate_options(file, arguments["model"], arguments.get("options", {}))
        with file.errors_at("tools"):
            loaded = [self._tools_and_plugins(file, reference) for reference in arguments.get("tools", ())]
        arguments["tools"] = [tool for tools, _ in loaded for tool in tools]
        arguments["plugins"] += [plugin for _, plugins in loaded for plugin in plugins]
        if "output_type" in arguments:
            with file.errors_at("output_type"):
                arguments["output_type"] = self._find_object(file, arguments["output_type"])
        with file.errors_at(among=file.table):
            return self._make_agent(**arguments)

    def _tools_and_plugins(self, file: "_File", reference: str) -> tuple[list[Any], list[Any]]:
        """Return what an item of `tools` stands for: a child agent, a whole Python file, or one function."""
        if reference.endswith(".toml"):
            child = self._agent(file.resolve(reference))
            return [child.as_tool(name=child.name or Path(reference).stem)], []
        if reference.endswith(".py"):
            return self._python_file(file.resolve(reference)).tools_and_plugins()
        return [self._find_object(file, reference)], []

    def _find_object(self, file: "_File", reference: str) -> Any:
        source, _, name = reference.rpartition(":")
        if not source or not name:
            raise OptionsError(f"Expected 'file.py:name' or 'package.module:name', not {reference!r:.80}.")
        if source.endswith(".py"):
            names = self._python_file(file.resolve(source)).names
            if name not in names:
                raise OptionsError(f"{source} defines no {name!r:.80}.{suggestion(name, names)}")
            return names[name]
        try:
            return pkgutil.resolve_name(reference)
        except Exception as error:
            raise OptionsError(f"Cannot import {reference!r:.80}: {describe_error(error)}") from None

    def _python_file(self, path: Path) -> PythonFile:
        if path not in self._python_files:
            self._python_files[path] = PythonFile(path)
        return self._python_files[path]


def read_agent_files(path: Path) -> dict[Path, dict[str, Any]]:
    """Return the table of a valid agent file and of each that it names, by real path. No code is run."""
    tables: dict[Path, dict[str, Any]] = {}
    paths = [path]
    for each in paths:
        if each.resolve() not in tables:
            file = _File(each)
            tables[each.resolve()] = file.table
            arguments = file.read_arguments()
            children = [name for name in arguments.get("tools", ()) if name.endswith(".toml")]
            paths += map(file.resolve, [*children, *arguments.get("handoffs", ())])
    return tables


def _validate_options(file: "_File", model: str, options: dict[str, Any]) -> None:
    with file.errors_at("model"):
        options_class = load_battery(split_model(model)[0], {}).options
    with file.errors_at("options", "api_key"):
        if isinstance(literal := file.table.get("options", {}).get("api_key"), str) and literal:
            raise OptionsError('A key does not belong in a file. Name its variable: api_key = { env = "MY_API_KEY" }.')
    _reject_misplaced_keys(file, ("options",), options, inspect.signature(options_class).parameters)
    with file.errors_at("options", among=options):
        read_options(options_class, options)


def _reject_misplaced_keys(file: "_File", place: _KeyPath, table: dict[str, Any], accepted: Container[str]) -> None:
    """Raise if a table has a key of the agent itself. TOML puts each line after a table's header in that table."""
    for key in table:
        if key in _KEYS and key not in accepted:
            with file.errors_at(*place, key):
                raise OptionsError(f"`{key}` is a key of the agent, so its line must be above the first [table].")


def _load_toolsets(file: "_File", tables: dict[str, Any]) -> list[Any]:
    """Return a plugin for each table `[plugins.NAME]`, and for each item of `[[plugins.NAME]]`."""
    plugins = []
    for name, value in tables.items():
        for index, settings in enumerate(value if isinstance(value, list) else [value]):
            place: _KeyPath = ("plugins", name, index) if isinstance(value, list) else ("plugins", name)
            with file.errors_at(*place):
                parameters = inspect.signature(load_toolset_factory(name)).parameters
                if not isinstance(settings, dict):
                    raise OptionsError(f"A toolset's settings must be a table, as in [plugins.{name}].")
            if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
                _reject_misplaced_keys(file, place, settings, parameters)
            with file.errors_at(*place, among=settings):
                paths = {key: file.with_paths(each, _takes_path(parameters.get(key))) for key, each in settings.items()}
                plugins.append(load_toolset(name, paths))
    return plugins


def _takes_path(parameter: inspect.Parameter | None) -> bool:
    def mentions_path(hint: Any) -> bool:
        return hint is Path or any(map(mentions_path, typing.get_args(hint)))

    return parameter is not None and mentions_path(parameter.annotation)


class _File:
    """One parsed agent file, which can tell the line of each of its keys."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._secrets: list[str] = []  # the values that were read from the environment
        try:
            with path.open("rb") as file:
                data = file.read(limits.AGENT_FILE_BYTES + 1)
        except OSError as error:
            raise OptionsError(f"Cannot read the agent file {path}: {error.strerror}.") from None
        if len(data) > limits.AGENT_FILE_BYTES:
            raise AgentFileError(f"{path} is over the limit of {limits.AGENT_FILE_BYTES:,} bytes for an agent file.")
        try:
            self._text = decode_text(data)
            self.table = tomllib.loads(self._text)
        except CharsetError as error:
            raise AgentFileError(f"{path} {error}. Save it as UTF-8.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise AgentFileError(f"{path} is not valid TOML: {error}.") from None

    def read_arguments(self) -> dict[str, Any]:
        """Return the top-level keys, checked and with environment variables filled in."""
        arguments = {}
        for key, written in self.table.items():
            with self.errors_at(key):
                if key not in _KEYS:
                    raise OptionsError(
                        f"There is no key {key!r:.80}.{suggestion(key, _KEYS)} The keys: {', '.join(_KEYS)}."
                    )
                value = arguments[key] = self._with_variables(written, (key,))
                if type(value) is not _KEYS[key] or (
                    type(value) is list and not all(type(each) is str for each in value)
                ):
                    raise OptionsError(f"`{key}` must be {_TYPE_NAMES[_KEYS[key]]}, not {type(value).__name__}.")
        if "model" not in arguments:
            raise AgentFileError(f'{self._path} needs a line such as model = "ollama:qwen3", above any [table].')
        return arguments

    def _with_variables(self, value: Any, place: _KeyPath) -> Any:
        if isinstance(value, list):
            return [self._with_variables(each, (*place, index)) for index, each in enumerate(value)]
        if not isinstance(value, dict):
            return value
        if not (isinstance(name := value.get("env"), str) and value.keys() <= {"env", "prefix"}):
            return {key: self._with_variables(each, (*place, key)) for key, each in value.items()}
        with self.errors_at(*place):
            if not re.fullmatch(r"[A-Za-z_]\w*", name):  # It may be the secret itself, so it is not shown.
                raise OptionsError("`env` must be the name of an environment variable, not its value.")
            if not os.environ.get(name):
                # Some keys are valid names. Variables are usually in capitals, and keys are not.
                shown = name if name.isupper() else "that `env` names"
                raise OptionsError(f"The environment variable {shown} is not set.")
        self._secrets.append(os.environ[name])
        return f"{value.get('prefix', '')}{os.environ[name]}"

    def resolve(self, path: str) -> Path:
        """Return the absolute form of a path that is written in this file."""
        if re.search(r"[\b\t\n\f\r]", path):
            raise OptionsError(f"The path {path!r:.80} has a backslash that TOML read as an escape. Use / instead.")
        return Path(os.path.abspath(self._path.parent / Path(path).expanduser()))

    def with_paths(self, value: Any, is_path: bool) -> Any:
        """Return a setting with its paths made absolute. Unless `is_path`, only `.` and `./...` count as paths."""
        if isinstance(value, list):
            return [self.with_paths(each, is_path) for each in value]
        if isinstance(value, str) and is_path and "://" not in value:  # A database may be a file or a URL.
            return self.resolve(value)
        return str(self.resolve(value)) if isinstance(value, str) and _EXPLICIT_PATH.fullmatch(value) else value

    @contextlib.contextmanager
    def errors_at(self, *place: str | int, among: dict[str, Any] | None = None) -> Iterator[None]:
        """Add the file and line of the key at `place` to an error, or of the key of `among` that the error names."""
        try:
            yield
        except AgentFileError:
            raise
        except (AdkError, TypeError, ValueError) as error:
            text = str(error) if isinstance(error, AdkError) else describe_error(error)
            named = {found.start(): key for key in among or () if (found := re.search(rf"\b{re.escape(key)}\b", text))}
            line = self._line_of((*place, named[min(named)]) if named else place)
            text = Redactor(self._secrets).redact_text(text)
            raise AgentFileError(f"{self._path}{f', line {line}' if line else ''}: {text}") from None

    def _line_of(self, place: _KeyPath) -> int | None:
        """Return the line of a key. `tomllib` has no positions, so each candidate is renamed to see if the key goes."""
        while place and not isinstance(place[-1], str):
            place = place[:-1]
        if not place:
            return None
        for found in list(re.finditer(re.escape(str(place[-1])), self._text))[:_MAX_KEY_SEARCHES]:
            with contextlib.suppress(tomllib.TOMLDecodeError, LookupError, TypeError):
                table: Any = tomllib.loads(f"{self._text[: found.end()]}_renamed{self._text[found.end() :]}")
                for step in place[:-1]:
                    table = table[step]
                if f"{place[-1]}_renamed" in table:
                    return self._text.count("\n", 0, found.start()) + 1
        return None
