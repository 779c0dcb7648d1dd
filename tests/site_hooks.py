"""MkDocs hooks. The pages are written to be read in the repository, and these make them work as a site too."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)


def _outside(file):
    """Return the pattern of a link from `file` to a file outside `docs`. Group 1 leads up to `docs`."""
    depth = file.src_uri.count("/")
    return re.compile(rf"\]\(((?:\.\./){{{depth}}})\.\./([^)#]+)")


def on_files(files, config):
    """A file outside `docs` that a page links to is published under `repository/`."""
    linked = {name for page in files.documentation_pages() for _, name in _outside(page).findall(page.content_string)}
    for name in sorted(linked):
        if (ROOT / name).is_file():  # MkDocs reports the link to any other.
            files.append(File.generated(config, f"repository/{name}", abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri.startswith("repository/"):
        return markdown.replace("](docs/", "](../")
    # GitHub needs a pipe in a table's code escaped. Python-Markdown would show the backslash.
    markdown = TABLE_ROW.sub(lambda row: row[0].replace("\\|", "|"), markdown)
    return _outside(page.file).sub(r"](\1repository/\2", markdown)
