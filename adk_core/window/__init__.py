"""Fitting a request into the context window: counting its tokens, and choosing what to leave out.

- `fit.py` chooses whether to raise, trim or summarise.
- `available_tokens.py` computes the limit. `token_counts.py` counts a request, and `tokenizer.py` counts a text.
- `trim.py` and `summaries.py` choose the turns to leave out.
- `cut_input.py` notices that a server has read only a part of the request.
"""
