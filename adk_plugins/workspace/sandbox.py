"""Decides what a command can see, and builds the program line that confines it.

A command sees only what is listed here: the system's programs, the few files of /etc that they need, the installations
of Python and Node, and what the settings grant. Linux uses bubblewrap, with `sandbox_broker.py` for all writes. macOS
uses `sandbox-exec`. The methods here read the disk, so call them in a thread.
"""

import contextlib
import functools
import glob
import logging
import os
import re
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from adk_plugins.workspace.commands import Command, Launch
from adk_plugins.workspace.protected import find_program, find_rules, find_tracked, read_git_config
from adk_plugins.workspace.sandbox_macos import SANDBOX_EXEC, build_profile
from adk_plugins.workspace.sandbox_rules import Rules, is_within, list_ancestors

if TYPE_CHECKING:
    from adk_plugins.workspace.sandbox_supervisor import Plan

_log = logging.getLogger("adk_core")

Network = bool | Literal["unasked"]

# Other parts of /usr and /etc may hold an application's source, settings or keys.
_SYSTEM_PATTERNS = (
    *("/bin", "/sbin", "/lib*", "/nix/store", "/usr/*-linux-*", "/usr/local/go"),
    *(f"{top}/{name}" for top in ("/usr", "/usr/local") for name in ("bin", "sbin", "lib*", "include", "share")),
    *(f"/etc/{name}" for name in ("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "localtime")),
    *(f"/etc/{name}" for name in ("os-release", "protocols", "services", "mime.types", "fonts", "java-*/security")),
    *(f"/etc/{name}" for name in ("ssl/certs", "ssl/cert.pem", "ca-certificates", "pki/ca-trust", "pki/tls/certs")),
)
_INSTALLATION_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_PASSED_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "TZ")
# The usual way to rebase keeps a list of commands in the repository, which is protected. The other way needs none.
_GIT_SETTINGS = {"rebase.backend": "apply", "safe.directory": "*"}
_TEMPORARY_BYTES = 2**30
_PROBE_SECONDS = 30

_PACKAGE = os.path.dirname(os.path.realpath(__file__))
# An empty package stands in for this one, whose `__init__` would import the whole kit.
_START_SUPERVISOR = (
    "import sys; package = sys.modules['adk_plugins.workspace'] = type(sys)('workspace'); "
    "package.__path__ = sys.argv[1:]; from adk_plugins.workspace.sandbox_supervisor import main; main()"
)


class Sandbox:
    """The confinement of one workspace's commands. `root` is resolved, and the other paths are absolute."""

    def __init__(
        self,
        root: Path,
        readable: Sequence[Path],
        writable: Sequence[Path],
        variables: Sequence[str] | Mapping[str, str],
        network: Network,
        private_names: Sequence[str] = (),
    ) -> None:
        self._private_names = private_names
        self._root, self._variables, self._has_network = str(root), variables, bool(network)
        self._granted = [*readable, *writable]
        self._writable = [root, *(folder.resolve() for folder in writable)]
        self._folders = [str(folder) for folder in self._writable]

    @functools.cached_property
    def is_available(self) -> bool:
        """Whether commands can be confined on this machine. The first use runs a command to find out."""
        if problem := self._find_problem():
            _log.warning("Each command of the workspace waits for approval and runs unconfined, because %s", problem)
        return problem is None

    def _find_problem(self) -> str | None:
        if sys.platform == "darwin":
            launch = self._confine_on_macos("true", [], Rules([]))
        elif sys.platform == "linux" and self._bubblewrap:
            _cache_supervisor_bytecode()
            launch = self._confine_on_linux(": > /tmp/probe", [], Rules([]))  # An old kernel fails only at a write.
        else:
            return "bubblewrap is not installed"
        (probe := Command(lambda: launch, _PROBE_SECONDS)).run()
        return None if probe.has_succeeded else f"the sandbox cannot start: {probe.read()[-300:]}"

    def prepare_confined(self, command: str, readable: Sequence[Path], is_unprotected: bool = False) -> Launch:
        """Return how to run `command` in the sandbox, where it may also read the folders `readable`.

        With `is_unprotected`, it may change the protected files.
        """
        rules = find_rules(self._writable, [*self._granted, *readable, Path(_PACKAGE)], self._private_names)
        if is_unprotected:
            rules = Rules(rules.folders, [], rules.private, rules.private_names, protects_names=False)
        confine = self._confine_on_macos if sys.platform == "darwin" else self._confine_on_linux
        return confine(command, [*self._granted, *readable], rules)

    def prepare_unconfined(self, command: str) -> Launch:
        """Return how to run `command` with no sandbox. It still gets only the granted variables."""
        environment = self._build_environment(os.get_exec_path(), os.path.expanduser("~"))
        return Launch(_supervisor_arguments(), self._build_plan(_shell_arguments(command), environment))

    @functools.cached_property
    def _bubblewrap(self) -> str | None:
        return find_program("bwrap", self._folders)

    def _confine_on_linux(self, command: str, readable: Sequence[Path], rules: Rules) -> Launch:
        system = [path for pattern in _SYSTEM_PATTERNS for path in sorted(glob.glob(pattern))]
        system += ["/etc/resolv.conf"] if self._has_network else []
        visible = [*system, *self._find_readable(readable), *rules.folders]
        arguments = [str(self._bubblewrap), "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--as-pid-1"]
        arguments += ["--new-session", "--die-with-parent", *(["--share-net"] if self._has_network else [])]
        plan = self._build_plan(_shell_arguments(command), self._build_confined_environment(visible, "/tmp", rules))
        plan["folder"] = self._root if rules.folders else "/"
        private = _find_mounted_paths(rules.private, visible)
        arguments += _mount_arguments(visible, self._choose_covered(private))
        # A mount hides a file only until it is replaced, and cannot hide one that does not exist yet.
        plan["traps_reads"] = bool(rules.private_names) or not all(map(os.path.isdir, private))
        plan["git_ignores"] = self._list_git_ignores(private)
        # A file that is private by its name stays so wherever its folder is moved, so the folder need not be pinned.
        by_name = Rules(rules.folders, private_names=rules.private_names)
        by_path = [path for path in private if not by_name.is_private(path)]
        plan["rules"] = [rules.folders, rules.paths, by_path, rules.private_names, rules.protects_names]
        return Launch([*arguments, "--", *_supervisor_arguments()], plan, brokered_folders=rules.folders)

    def _choose_covered(self, private: Sequence[str]) -> list[str]:
        """Return the private paths that a mount can cover. The broker alone guards the others.

        Git would fail on a tracked file that had become a device, and SQLite's journal may be gone in a moment.
        """
        tracked = find_tracked(self._root, list(filter(os.path.isfile, private)), self._folders)
        return [path for path in private if path not in tracked and not path.endswith("-journal")]

    def _list_git_ignores(self, private: Sequence[str]) -> bytes:
        """Return a pattern for each private path in the root, on which `git add -A` would otherwise fail."""
        paths = (os.path.relpath(path, self._root) for path in private if is_within(path, self._root))
        return os.fsencode("".join("/" + re.sub(r"[\\*?[ ]", r"\\\g<0>", path) + "\n" for path in paths))

    def _confine_on_macos(self, command: str, readable: Sequence[Path], rules: Rules) -> Launch:
        visible = [*self._find_readable(readable), *rules.folders]
        temporary = tempfile.TemporaryDirectory(prefix="adk-command-", ignore_cleanup_errors=True)
        home = os.path.realpath(temporary.name)
        profile = build_profile(visible, rules, home, self._has_network)
        visible += ["/usr", "/bin", "/sbin", "/opt/homebrew"]
        environment = self._build_confined_environment(visible, home, rules)
        plan = self._build_plan([SANDBOX_EXEC, "-p", profile, *_shell_arguments(command)], environment)
        plan["environment"]["TMPDIR"] = home
        return Launch(_supervisor_arguments(), plan, clean_up=temporary.cleanup)

    def _find_readable(self, granted: Sequence[Path]) -> list[str]:
        """Return the granted folders, and the installations of Python and Node without the folders around them."""
        prefixes = {sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(os.path.realpath(sys.executable)))}
        with contextlib.suppress(OSError):  # A virtual environment may reach its Python through a linked folder.
            prefixes.add(os.path.dirname(os.path.dirname(os.readlink(sys.executable))))
        if node := find_program("node", self._folders):
            prefix = Path(node).resolve().parent.parent
            prefixes.update([str(prefix)] if (prefix / "include/node").is_dir() else [])
        parts = [os.path.join(prefix, part) for prefix in prefixes for part in _INSTALLATION_PARTS]
        parts += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        paths = [path for path in (*parts, _PACKAGE, *map(str, granted)) if os.path.isabs(path)]
        return [form for path in paths if os.path.exists(path) for form in (path, os.path.realpath(path))]

    def _build_confined_environment(self, visible: Sequence[str], home: str, rules: Rules) -> dict[str, str]:
        folders = [*os.get_exec_path(), "/usr/local/bin", "/usr/bin", "/bin"]
        path = [folder for folder in folders if any(is_within(folder, each) for each in visible)]
        # Git cannot commit without a name, which is usually set in the home folder.
        settings = {key: value for _, key, value in read_git_config(self._root, self._folders)}
        git = _GIT_SETTINGS | {key: settings[key] for key in ("user.name", "user.email") if key in settings}
        variables = {"GIT_CONFIG_COUNT": str(len(git))}
        if site.ENABLE_USER_SITE:  # Python looks for the packages of `pip install --user` in the home folder.
            variables["PYTHONUSERBASE"] = site.getuserbase()
        for index, (key, value) in enumerate(git.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        variables |= self._build_environment(path, home)
        if not rules.protects_names:  # The user approves the real `git`, and not one that an earlier command has made.
            entries = variables["PATH"].split(os.pathsep)
            kept = [each for each in entries if os.path.isabs(each) and not rules.find_folder(os.path.realpath(each))]
            variables["PATH"] = os.pathsep.join(kept)
        return variables

    def _build_environment(self, path: Sequence[str], home: str) -> dict[str, str]:
        own_environments = [os.path.join(self._root, name, "bin") for name in (".venv", "venv")]
        path = [*filter(os.path.isdir, own_environments), os.path.dirname(sys.executable), *path]
        environment = {"PATH": os.pathsep.join(dict.fromkeys(path)), "HOME": home, "LANG": "C.UTF-8", "TERM": "dumb"}
        environment |= {"PYTHONUNBUFFERED": "1", "GIT_EDITOR": "true"}
        environment |= {name: os.environ[name] for name in (*_PASSED_VARIABLES, *self._variables) if name in os.environ}
        return environment | (dict(self._variables) if isinstance(self._variables, Mapping) else {})

    def _build_plan(self, arguments: list[str], environment: dict[str, str]) -> "Plan":
        return {
            "arguments": arguments,
            "environment": environment,
            "folder": self._root,
            "descriptors": None,
            "rules": [],
            "traps_reads": False,
            "git_ignores": b"",
            "has_network": self._has_network,
        }


def _supervisor_arguments() -> list[str]:
    return [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", "-c", _START_SUPERVISOR, _PACKAGE]


def _cache_supervisor_bytecode() -> None:
    """Compile the supervisor's modules. The sandbox is read-only, so each command would otherwise do that again."""
    for name in ("sandbox_supervisor", "sandbox_broker", "sandbox_rules", "sandbox_seccomp"):
        SourceFileLoader(name, os.path.join(_PACKAGE, f"{name}.py")).get_code(name)


def _shell_arguments(command: str) -> list[str]:
    return [shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh", "-c", command]


def _find_outermost(paths: Sequence[str]) -> list[str]:
    return sorted(path for path in set(paths) if set(paths).isdisjoint(list_ancestors(path)))


def _find_mounted_paths(paths: Sequence[str], visible: Sequence[str]) -> list[str]:
    """Return where a command would see the resolved `paths`. A granted folder that is a link shows its files twice."""
    real = {folder: os.path.realpath(folder) for folder in _find_outermost(visible)}
    pairs = ((path, folder) for path in paths for folder in real if is_within(path, real[folder]))
    return sorted(
        {os.path.normpath(os.path.join(folder, os.path.relpath(path, real[folder]))) for path, folder in pairs}
    )


def _mount_arguments(visible: Sequence[str], covered: Sequence[str]) -> Iterator[str]:
    """Yield bubblewrap's arguments for a file system in which only the temporary folders are writable.

    Each of `covered` looks like an empty folder or a device, which most programs pass over without an error.
    """
    outermost = _find_outermost(visible)
    yield from ("--ro-bind", "/", "/") if "/" in outermost else ()
    yield from ("--proc", "/proc", "--dev", "/dev")
    for folder in ("/tmp", "/dev/shm"):
        yield from ("--size", str(_TEMPORARY_BYTES), "--tmpfs", folder)
    for path in [] if "/" in outermost else outermost:
        yield from ("--ro-bind-try", path, path)
    for path in filter(os.path.exists, _find_outermost(covered)):
        yield from ("--tmpfs", path, "--remount-ro", path) if os.path.isdir(path) else ("--ro-bind", os.devnull, path)
    # Root may write to /proc/sys even without capabilities.
    for path in ("/proc", "/dev", "/"):
        yield from ("--remount-ro", path)
