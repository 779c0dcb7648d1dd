"""The trust tiers, which say how far the source of some content is trusted."""

from typing import Literal, get_args

TrustTier = Literal["first-party", "third-party-public", "third-party-private"]
"""Where content comes from: from you or your user, from a public source, or from another party's private data."""
TRUST_TIERS: tuple[TrustTier, ...] = get_args(TrustTier)  # most trusted first


def floor_trust_tier(first: TrustTier, second: TrustTier) -> TrustTier:
    """Return the less trusted of two tiers."""
    return max(first, second, key=TRUST_TIERS.index)
