"""Measures what a run is billed by a provider with a prefix cache. `docs/performance.md` has the figures.

- The unit is one uncached input token. A cache read costs 0.1, a cache write 1.25 and output 5.
- Each tool, message, call and result is a block, which counts as its text and 3 more tokens. Call ids are free.
- `--tokeniser o200k_base` needs that vocabulary in `TIKTOKEN_CACHE_DIR`. The default, `pieces`, needs none.
- Prefixes are cached from 1,024 tokens, and never expire. `openai` caches by itself, and is read in steps of 128.
  `anthropic` writes at markers, and looks 20 blocks back from each.
- A *repeat* is a block that an earlier request had, in any place.
- Mixed results have seeded sizes of 10, 100, 400 and 1,500 tokens, and four have 8,000. The model needs a line from the
  middle of each, so an artifact takes one more step. A model that read the whole artifact would lose that saving.
- The chat has questions of about 50 tokens and answers of about 200, and no tools.
- Clients have their defaults, a one-line system prompt and, on `anthropic`, their own switch for caching.
"""
