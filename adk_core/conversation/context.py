"""What a conversation knows beside its timeline."""

from types import NoneType

import attrs

from adk_core.conversation.checks import is_a, one_of
from adk_core.conversation.trust import TrustTier


@attrs.frozen
class Memory:
    """Something that the application remembers for the model."""

    text: str = attrs.field(validator=is_a(str))


@attrs.frozen
class Retrievable:
    """A retrieved passage. It is untrusted unless its tier is `"first-party"`."""

    text: str = attrs.field(validator=is_a(str))
    trust_tier: TrustTier = attrs.field(default="third-party-private", kw_only=True, validator=one_of(TrustTier))
    source: str | None = attrs.field(default=None, kw_only=True, validator=is_a(str, NoneType))
