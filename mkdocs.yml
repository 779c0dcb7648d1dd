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
  - recipes.md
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
      - embeddings.md
      - prompts.md
      - testing.md
      - evals.md
      - replay.md
  - Choose a provider:
      - batteries.md
      - providers.md
      - local-models.md
      - openai.md
      - openai-chat.md
      - anthropic.md
      - bedrock.md
      - gemini.md
      - transformers.md
      - profiles.md
      - schemas.md
      - replies.md
      - tool-call-parsers.md
  - Run for long:
      - artifacts.md
      - clearing.md
      - long-runs.md
      - caching.md
      - cost.md
      - batch.md
      - durability.md
      - postgres.md
      - temporal.md
  - Add on:
      - chat-ui.md
      - chat-page.md
      - mcp.md
      - mcp-calls.md
      - mcp-oauth.md
      - workspace.md
      - sandbox.md
      - code-mode.md
      - skills.md
      - memory.md
      - knowledge.md
      - tracing.md
      - inspect.md
      - fallback.md
      - guardrails.md
      - flow-guard.md
  - Extend it:
      - architecture.md
      - override-a-hook.md
      - plugin-recipes.md
      - write-a-battery.md
      - contributing.md
  - Look up:
      - options.md
      - repairs.md
      - command-line.md
      - limits.md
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
