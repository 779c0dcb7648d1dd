"""The rules that say which paths are protected, and which are private.

Writing a *protected* path could make code run outside the sandbox later, so it needs approval. A *private* path holds
keys or conversations, and no tool reads or writes it.

The file tools and the sandbox's broker apply the same rules, to paths in which no folder is a symbolic link. The rules
go by name, so they also cover files that do not exist yet. The broker imports this module inside the sandbox, so it
uses only the standard library.
"""

import fnmatch
import functools
import os
import re
from collections.abc import Iterable

# A command that starts with this waits for approval, and may then change protected files.
UNPROTECTED = "unprotected:"
PRIVATE_NAMES = (
    *(".env", ".env.local", ".env.*.local", ".env.production"),
    *(".netrc", ".pypirc", ".git-credentials", "id_rsa", "id_ecdsa", "id_ed25519"),
)
# What other programs run or obey on finding it in a folder. Names are case-folded, as some file systems do.
PROTECTED_NAMES = frozenset(
    (
        *(".gitconfig", ".githooks", ".husky", ".hg", ".jj", ".pre-commit-config.yaml", "lefthook.yml"),
        *(".envrc", ".direnv", "mise.toml", ".mise.toml", ".ssh", ".ripgreprc"),
        *(".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".profile", ".zshrc", ".zshenv", ".zprofile"),
        *(".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".dir-locals.el", ".exrc", ".nvim.lua"),
        *(".mcp.json", "mcp.json", "agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md"),
        *("skill.md", ".agents", ".claude", ".codex", ".cursor", ".cursorrules", ".gemini"),
    )
)
# `rebase-merge` holds a list of commands, and the last three send git to another folder.
_GIT_NAMES = frozenset(
    ("config", "config.lock", "config.worktree", "hooks", "rebase-merge", "commondir", "gitdir", "alternates")
)
_BRANCH_FOLDERS = (["refs", "heads"], ["logs", "refs", "heads"], ["logs", "refs", ".tmp-renamed-log"])
# Published packages often include editors' settings, which nothing reads there.
PACKAGE_FOLDERS = frozenset(("node_modules", "site-packages"))
# As the last name of a protected path, this stands for the metadata of any Python package, which can name plugins.
ANY_METADATA = "*-info"


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies under it. Both are absolute and normalised."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_protected_name(name: str) -> bool:
    """Return whether a file or folder called `name` is protected in an ordinary folder."""
    return name.casefold() in PROTECTED_NAMES or name.casefold() == ".git"


@functools.cache
def compile_patterns(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Return an expression that matches a case-folded file name if any of the glob `patterns` does."""
    return re.compile("|".join(fnmatch.translate(pattern.casefold()) for pattern in patterns) or "(?!)")


class Rules:
    """The rules for the writable `folders`.

    `paths` are protected as well, and the paths `private` are private, each with all that lies under it. So is a file
    in `folders` whose name matches one of the patterns `private_names`. With `protects_names=False`, no path is
    protected because of its name.
    """

    def __init__(
        self,
        folders: Iterable[str],
        paths: Iterable[str] = (),
        private: Iterable[str] = (),
        private_names: Iterable[str] = (),
        protects_names: bool = True,
    ) -> None:
        self.folders, self.paths, self.private = sorted(folders, key=len), sorted(paths), sorted(private)
        self.private_names, self.protects_names = list(private_names), protects_names
        self._paths = {path.casefold() for path in self.paths}
        self._private = tuple(f"{path.casefold()}/" for path in self.private)
        pinned = {os.path.dirname(path).casefold() for path in (*self.paths, *self.private, *self.folders)}
        self._parents = pinned.union(*map(list_ancestors, pinned))

    def find_folder(self, path: str) -> str | None:
        """Return the outermost writable folder that holds `path`, or `None`."""
        return next((folder for folder in self.folders if is_within(path, folder)), None)

    def is_private(self, path: str) -> bool:
        """Return whether `path` must not be read or changed, even with approval."""
        if f"{path.casefold()}/".startswith(self._private):
            return True
        if (folder := self.find_folder(path)) is None:
            return False
        *parents, name = path[len(folder) :].casefold().split(os.sep)
        return bool(compile_patterns(tuple(self.private_names)).match(name)) and PACKAGE_FOLDERS.isdisjoint(parents)

    def is_protected(self, path: str) -> bool:
        """Return whether `path` must not be created, changed or removed unasked."""
        zone, names = self._classify(path)
        if zone == "protected" or self.is_private(path):
            return True
        for each in (folded := path.casefold(), *list_ancestors(folded)):
            is_metadata = each.endswith((".dist-info", ".egg-info"))
            if each in self._paths or (is_metadata and f"{os.path.dirname(each)}/{ANY_METADATA}" in self._paths):
                return True
        if not self.protects_names:
            return False
        if zone == "git":
            return not names or not _GIT_NAMES.isdisjoint(names)
        # With a file called HEAD, any folder could become a bare repository that has a configuration of its own.
        return os.path.basename(path) == "HEAD" or (zone != "branches" and self._is_in_bare_repository(path))

    def is_pinned(self, path: str) -> bool:
        """Return whether `path` leads to a protected path, so that it must not be moved, removed or made a link."""
        zone, names = self._classify(path)
        holds_branches = zone == "git" and any(each[: len(names)] == names for each in _BRANCH_FOLDERS)
        return holds_branches or path.casefold() in self._parents or path in self.folders

    def find_zone(self, path: str) -> str:
        """Return which set of names is protected under `path`. Nothing may be renamed from one zone into another."""
        return self._classify(path)[0]

    def _classify(self, path: str) -> tuple[str, list[str]]:
        """Return the zone of `path`, and the names that follow `.git` in it."""
        folder = self.find_folder(path)
        if folder is None:
            return "protected", []
        above = folder.casefold().split(os.sep)
        names = above[above.index(".git") :] if ".git" in above else []
        names += filter(None, path[len(folder) :].casefold().split(os.sep))
        if not self.protects_names:
            return "project" if PACKAGE_FOLDERS.isdisjoint(names) else "packages", []
        zone = "project"
        for index, name in enumerate(names):
            if name == ".git":
                rest = names[index + 1 :]
                if ".git" in rest:
                    return "protected", []
                is_branch = any(rest[: len(each)] == each for each in _BRANCH_FOLDERS)
                return "branches" if is_branch else "git", rest
            if name in PACKAGE_FOLDERS:
                zone = "packages"
            elif zone == "project" and name in PROTECTED_NAMES:
                return "protected", []
        return zone, []

    def _is_in_bare_repository(self, path: str) -> bool:
        return any(
            os.path.lexists(f"{parent}/HEAD") and os.path.lexists(f"{parent}/refs")
            for parent in list_ancestors(path)
            if self.find_folder(parent) and os.path.basename(parent) != ".git"
        )


def list_ancestors(path: str) -> Iterable[str]:
    """Yield the folders that lead to `path`, nearest first."""
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)
