"""Agent Skills: folders of instructions and files that the model loads when a task needs them.

- `catalog.py` finds skills, and decides which of their files may be read.
- `frontmatter.py` reads a skill's fields, even from invalid YAML.
- `plugin.py` gives the model a skill in pages, and restores a skill that was trimmed from the history.
"""

from adk_plugins.skills.plugin import Skills

__all__ = ["Skills"]
