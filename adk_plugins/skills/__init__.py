"""Agent Skills: folders of instructions and files that the model loads when a task needs them.

- `catalog.py` finds skills, and decides which of their files may be read.
- `frontmatter.py` reads a skill's fields, even from invalid YAML.
- `plugin.py` gives the model a skill in pages, and restores a skill that was trimmed from the history.
"""

try:
    import yaml  # noqa: F401
except ImportError as error:
    from adk_core import PluginError

    raise PluginError(
        "adk_plugins.skills needs PyYAML. Install adk-core with the extra 'skills': "
        'pip install ".[skills]" in its source folder.'
    ) from error

from adk_plugins.skills.plugin import Skills

__all__ = ["Skills"]
