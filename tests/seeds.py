"""Seeds for property tests."""

import pytest


def seeds(count, *, quick=1):
    """Return `count` seeds for `parametrize`, of which all but the first `quick` are marked as slow."""
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(count)]
