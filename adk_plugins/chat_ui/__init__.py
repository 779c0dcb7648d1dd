"""An ASGI app that serves an agent to chat UIs, in the Vercel AI SDK's UI message stream and in AG-UI.

- `app.py` has the routes, and `access.py` applies `authorize`.
- `posted.py` validates a request. `plans.py` decides whether it is a new message, a repeat, an edit or a decision.
- `runs.py` runs, stops and follows turns. `claims.py` lets it do so across workers.
- `turns.py` reads entries as parts, and `display.py` adds file URLs and metadata to them.
- `live_run.py` holds the drafts and custom events that are not stored, and `feed.py` sends a client what it lacks.
- `history.py` pages through one chat, and `chat_list.py` lists a user's chats.
- `ai_sdk.py` and `ag_ui.py` are the two protocols, and `page/` is the chat page.
"""

from adk_plugins.chat_ui.access import Access, ChatRequest
from adk_plugins.chat_ui.app import ChatApp

__all__ = ["Access", "ChatApp", "ChatRequest"]
