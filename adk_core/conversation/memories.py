"""Memories and retrieved passages, which a conversation holds beside its entries and shows to the model."""

import numbers
import sys
from datetime import datetime
from types import NoneType

import attrs

from adk_core.conversation.trust import TrustTier
from adk_core.conversation.validators import is_a, one_of
from adk_core.errors import ConversationError


def _to_score(value: float | None) -> float | None:
    """Return the score as a plain float. A search index often returns a numpy number, which JSON cannot store."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not abs(value) <= sys.float_info.max:
        raise ConversationError(f"Retrievable.score must be a finite number, not {value!r:.60}.")
    return float(value)


@attrs.frozen
class Memory:
    """A fact that the application remembers for the model. It is untrusted unless its `trust_tier` is `"first-party"`.

    The model sees `id` and `created_at` if they are set. For a memory that joins a conversation late, set `after` to
    the key of the newest entry. A model that caches its prompt then gets the memory there, and the cache stays valid.
    """

    text: str = attrs.field(validator=is_a(str))
    """The fact, as the model reads it."""
    trust_tier: TrustTier = attrs.field(default="first-party", kw_only=True, validator=one_of(TrustTier))
    id: str | None = attrs.field(default=None, kw_only=True, validator=is_a(str, NoneType))
    created_at: datetime | None = attrs.field(default=None, kw_only=True, validator=is_a(datetime, NoneType))
    after: str | None = attrs.field(default=None, kw_only=True, repr=False, validator=is_a(str, NoneType))


@attrs.frozen
class Retrievable:
    """A retrieved passage. It is untrusted unless its `trust_tier` is `"first-party"`.

    `score` is its relevance, on any scale. The model sees `source`, `id`, `created_at` and `score` if they are set.
    `after` is the key of an entry that the passage follows, as for a `Memory`.
    """

    text: str = attrs.field(validator=is_a(str))
    """The passage, as the model reads it."""
    trust_tier: TrustTier = attrs.field(default="third-party-private", kw_only=True, validator=one_of(TrustTier))
    source: str | None = attrs.field(default=None, kw_only=True, validator=is_a(str, NoneType))
    id: str | None = attrs.field(default=None, kw_only=True, validator=is_a(str, NoneType))
    created_at: datetime | None = attrs.field(default=None, kw_only=True, validator=is_a(datetime, NoneType))
    score: float | None = attrs.field(default=None, kw_only=True, converter=_to_score)
    after: str | None = attrs.field(default=None, kw_only=True, repr=False, validator=is_a(str, NoneType))
