site_name: adk-core
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [tests/site_hooks.py]
exclude_docs: __pycache__/

# The theme has its own fonts and scripts, except highlight.js. Pygments colours the code in its place.
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [site.css]
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: "#"}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - glossary.md
  - Build an agent:
      - agents.md
      - agent-files.md
      - tools.md
      - typed-output.md
      - teams.md
      - conversations.md
      - importing.md
      - media.md
      - prompts.md
      - approvals.md
  - Choose a model:
      - providers.md
      - local-models.md
      - options.md
      - fallback.md
      - profiles.md
  - Add a plugin:
      - mcp.md
      - workspace.md
      - code-mode.md
      - skills.md
      - memory.md
      - knowledge.md
      - guardrails.md
      - flow-guard.md
  - Run in production:
      - security.md
      - stores.md
      - chat-ui.md
      - temporal.md
      - long-runs.md
      - caching.md
      - cost.md
      - batch.md
  - Test and debug:
      - testing.md
      - debugging.md
      - tracing.md
  - Extend it:
      - plugins.md
      - write-a-battery.md
      - architecture.md
      - contributing.md
  - Look up:
      - repairs.md
      - limits.md
      - stored-formats.md
      - performance.md
      - from-typescript.md
      - repository/CHANGELOG.md
  - Reference:
      - reference/types.md
      - reference/options.md
      - reference/profiles.md
      - reference/providers.md
      - reference/plugins.md
      - reference/command-line.md
      - reference/hooks.md
      - reference/toolkit.md
