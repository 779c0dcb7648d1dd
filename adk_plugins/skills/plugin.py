"""The `Skills` plugin: lists skills in the prompt, loads them, and restores those that a trim or a summary removes."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import anyio.to_thread

from adk_core import Entry, OptionsError, Proceed, Request, Tool, ToolCall, ToolContext, ToolResult, hookimpl, tool
from adk_core.battery import neutralise_special_tokens, neutralise_tags, protect_path
from adk_plugins.skills.catalog import Catalog, Skill

_INTRODUCTION = "When a task fits one of these skills, first call load_skill with its name, and then follow it."
_NOTE = "skills.loaded."  # Each loaded skill has a note of its own, so that parallel calls do not overwrite each other.
_MAX_PAGE = 100_000  # characters
_MAX_FILES_SHOWN = 50


class Skills:
    """Offers the Agent Skills at or below `folders`. If two have the same name, the one that is found first is used.

    The folders are read when the agent is first used. Their contents are trusted, like a system prompt.

    A skill with no description, no frontmatter or text that is not UTF-8 is left out, and reported as the repair
    `skill_dropped`. Lesser faults, such as invalid YAML, are reported as `skill_repaired`. A skill with
    `disable-model-invocation: true` is left out silently. `load_skill` does not return hidden files, links that leave
    the skill's folder, or files that have changed since the folders were read.

    A long text is returned in pages. If a trim or a summary removes a loaded skill from the request, the skill's text
    joins the standing instructions. If the text does not fit there, the model is told to load the skill again.
    """

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        if not folders:
            raise OptionsError("Skills needs at least one folder.")
        self._folders = [_validate_folder(folder) for folder in folders]
        for folder in self._folders:  # A skill that a model added there would be trusted after the next start.
            protect_path(folder)
        self._catalog = Catalog([])
        self._listings: dict[tuple[str, ...] | None, str] = {}  # by the model's template markers
        self._tool = tool(
            self._load_skill, name="load_skill", trusted=True, idempotent=True, spool=False, replayable=False
        )

    async def __aenter__(self) -> "Skills":
        self._catalog = await anyio.to_thread.run_sync(Catalog, self._folders)
        self._listings = {}
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        pass

    @hookimpl
    def provide_tools(self, request: Request) -> list[Tool]:
        for detail in self._catalog.skipped:
            request.report("skill_dropped", detail)
        for detail in self._catalog.repaired:
            request.report("skill_repaired", detail)
        return [self._tool] if self._catalog.skills else []

    @hookimpl
    def provide_instructions(self, request: Request) -> list[str]:
        if all(each.handler is not self._tool.handler for each in request.listed_tools):
            return []
        markers = None if request.profile.template_markers is None else tuple(request.profile.template_markers)
        if markers not in self._listings:
            lines = [f"- {skill.name}: {skill.description}" for skill in self._catalog.skills.values()]
            listing = neutralise_special_tokens(neutralise_tags("\n".join(lines)), markers)
            self._listings[markers] = f"{_INTRODUCTION}\n{listing}"
        return [self._listings[markers]]

    @hookimpl
    def should_keep_result(self, call: ToolCall) -> bool | None:
        """Keep a loaded skill in the request, since the model is to follow it. Its other files may be cleared."""
        is_skill = call.name == self._tool.name and _is_main_file(str(call.arguments.get("file") or ""))
        return True if is_skill else None

    @hookimpl(optionalhook=True)
    def provide_readable_folders(self) -> list[Path]:
        """Let a workspace read the skills' folders, and so run their scripts."""
        return [skill.folder for skill in self._catalog.skills.values()]

    async def _load_skill(
        self,
        context: ToolContext[object],
        name: str,
        file: Annotated[str, "Only to read another file of the skill."] = "",
        offset: int = 0,
    ) -> str | ToolResult:
        """Get a skill's instructions."""
        request, skills = context.request, self._catalog.skills
        skill = skills.get(name)
        if skill is None:
            return _error(context, f"There is no such skill. The skills are: {', '.join(skills)}.")
        file = posixpath.normpath(file.replace("\\", "/"))
        if _is_main_file(file):
            text = _describe_skill(request, skill)
            if offset <= 0:
                request.conversation.notes[_NOTE + name] = context.call.key
        elif file not in skill.files:
            return _error(context, f"The skill has no such file. Its files are: {_name_files(skill) or 'none'}.")
        else:
            try:
                text = await anyio.to_thread.run_sync(skill.files[file].read_text)
            except ValueError as error:
                return _error(context, f"The file cannot be read, because {error}.")
        start = max(offset, 0)
        end = start + _page_size(request)
        return text[start:end] + (f"\n[For the rest, call again with offset={end}.]" if end < len(text) else "")

    @hookimpl(inherit=False)
    async def fit_context(self, request: Request, entries: Sequence[Entry], proceed: Proceed) -> Sequence[Entry]:
        """Find the loaded skills that are left out of the request, and fit it again with room for their text."""
        notes = request.conversation.notes
        loaded = {key.removeprefix(_NOTE): notes[key] for key in sorted(notes) if key.startswith(_NOTE)}
        loaded = {name: key for name, key in loaded.items() if name in self._catalog.skills}
        restored: dict[str, str] = request.state.setdefault(self, {})  # the key of the call that loaded each
        for name in [name for name, key in restored.items() if loaded.get(name, key) != key]:
            del restored[name]  # The model has loaded it again.
        while True:
            sent: Sequence[Entry] = await proceed()
            if not loaded or (sent is entries and request.conversation.is_whole):
                return sent
            keys = {entry.key for entry in sent}
            lost = {name: key for name, key in loaded.items() if key not in keys and name not in restored}
            if not lost:
                return sent
            restored |= lost

    @hookimpl(inherit=False)
    async def render_standing_instructions(self, request: Request, proceed: Proceed) -> str:
        """Add the skills that `fit_context` found to be left out. Together they take at most one page."""
        texts = [await proceed()]
        room = _page_size(request)
        for name in sorted(request.state.get(self, ())):
            text = _describe_skill(request, self._catalog.skills[name])
            if len(text) <= room:
                room -= len(text)
                request.report("skill_restored", f"The skill {name!r} left the history, and is in the instructions.")
            else:
                text = "You loaded this skill earlier, and its text is left out. Load it again if you still need it."
                request.report("skill_unloaded", f"The skill {name!r} left the history, and the model is told so.")
            texts.append(
                await request.hooks.render_trusted_content(text=text, attributes={"kind": "skill", "name": name})
            )
        return "\n".join(texts)


def create_toolset(folders: list[Path] | Path) -> Skills:
    """Return the plugin for `[plugins.skills]` in an agent file."""
    return Skills(*folders) if isinstance(folders, list) else Skills(folders)


def _validate_folder(folder: object) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise OptionsError(f"Each of `folders` must be a path, not {type(folder).__name__}.")
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    if not path.is_dir():
        raise OptionsError(f"Each of `folders` must be a folder that exists, not {str(path)!r:.200}.")
    return path


def _is_main_file(file: str) -> bool:
    return posixpath.normpath(file.replace("\\", "/")).lower() in (".", "skill.md")


def _describe_skill(request: Request, skill: Skill) -> str:
    """Return a skill's instructions, followed by its other files and whether they can be run."""
    text = skill.body or skill.description
    if not skill.files:
        return text
    has_workspace = hasattr(request.hooks, "provide_readable_folders")
    running = f"To run one, find it in {skill.folder}" if has_workspace else "You cannot run them."
    return f"{text}\n\nThe skill's other files, which load_skill reads: {_name_files(skill)}. {running}"


def _name_files(skill: Skill) -> str:
    names = sorted(skill.files, key=lambda name: name.count("/"))
    more = len(names) - _MAX_FILES_SHOWN
    return ", ".join(names[:_MAX_FILES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _page_size(request: Request) -> int:
    """Return how many characters fill about a quarter of the model's window, at four characters for a token."""
    window: int | None = request.options.context_window or request.profile.context_window
    return min(window or _MAX_PAGE, _MAX_PAGE)


def _error(context: ToolContext[object], text: str) -> ToolResult:
    """Return an error result. It is trusted, since a mistyped name brings no outside content into the conversation."""
    return ToolResult(context.call.id, text, is_error=True, trusted=True)
