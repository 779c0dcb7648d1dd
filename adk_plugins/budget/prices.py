"""Converts charges to dollars. The user's price outranks the listed one. An unknown price is an error, not zero."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from adk_core import BudgetError, Charge, OptionsError, Usage
from adk_plugins.budget.price_list import UNLISTED_SERVICES, hour_long_writes, listed_dollars


def is_amount(value: object) -> bool:
    """Return whether `value` is a finite number that is at least 0."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _validate_rate(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
    if not is_amount(value) and not (value is None and field.default is None):
        raise OptionsError(f"A Price's {field.name} must be a number of dollars, at least 0, not {value!r:.40}.")


@attrs.frozen(kw_only=True)
class Price:
    """A model's rates in dollars per million tokens. `search` is the dollars for one hosted web or file search.

    Tokens that have no rate of their own cost the rate of `input` or `output`. `cache_write_1h` defaults to
    `cache_write`.
    """

    input: float = attrs.field(validator=_validate_rate)
    output: float = attrs.field(validator=_validate_rate)
    cached: float | None = attrs.field(default=None, validator=_validate_rate)
    cache_write: float | None = attrs.field(default=None, validator=_validate_rate)
    cache_write_1h: float | None = attrs.field(default=None, validator=_validate_rate)
    audio_input: float | None = attrs.field(default=None, validator=_validate_rate)
    audio_output: float | None = attrs.field(default=None, validator=_validate_rate)
    image_output: float | None = attrs.field(default=None, validator=_validate_rate)
    search: float = attrs.field(default=0, validator=_validate_rate)

    def __call__(self, usage: Usage) -> float:
        """Return the dollars for the `usage` of one request."""
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        read = usage.cached_tokens * (self.input if self.cached is None else self.cached)
        written = usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
        return (fresh * self.input + read + written + usage.output_tokens * self.output) / 1e6


def _surcharge(price: Price, charge: Charge) -> float:
    """Return the dollars that details such as audio tokens and searches add to the price of the charge's usage."""
    details = Counter(charge.details)
    written = price.input if price.cache_write is None else price.cache_write
    special = (  # Each row has a token count, its own rate, and the rate at which it is already priced.
        (hour_long_writes(charge), price.cache_write_1h, written),
        (max(details["input_audio_tokens"] - details["cache_audio_read_tokens"], 0), price.audio_input, price.input),
        (details["output_audio_tokens"], price.audio_output, price.output),
        (details["output_image_tokens"], price.image_output, price.output),
    )
    for_tokens = sum(count * (rate - usual) for count, rate, usual in special if rate is not None) / 1e6
    return for_tokens + (details["web_searches"] + details["storage_searches"]) * price.search


Pricing = Callable[[Usage], float]
Prices = Mapping[str, Pricing]


def cost(charges: Iterable[Charge], *, prices: Prices | None = None) -> float:
    """Return the total dollars for `charges`. Raise `BudgetError` if a charge has no known price.

    `prices` maps `battery:model-id`, or `battery:model-id@host`, to a `Price` or to a function from the usage of one
    request to dollars. Other models are looked up in genai-prices.

    The key `""` prices usage that names no model. List prices follow the service tier, speed and region of each
    request, and the rates for long prompts. The list has no price for Bedrock's latency-optimised inference.
    """
    prices = validate_prices(prices)
    return math.fsum(dollars_for(charge, prices) for charge in charges)


def validate_prices(prices: Prices | None) -> Prices:
    """Return a copy of `prices`. Raise `OptionsError` if a key or a price is invalid."""
    if not isinstance(prices, Mapping | None):
        example = "{'battery:model-id': Price(input=1, output=5)}"
        raise OptionsError(f"`prices` must be a mapping such as {example}, not {type(prices).__name__}.")
    for model, price in (prices or {}).items():
        if not isinstance(model, str) or (model and ":" not in model):
            raise OptionsError(f"A key of `prices` must be 'battery:model-id', not {model!r:.80}.")
        if not callable(price):
            wanted = "a Price, or a function from Usage to dollars"
            raise OptionsError(f"The price of {model!r:.80} must be {wanted}, not {type(price).__name__}.")
    return dict(prices or {})


def own_price(charge: Charge, prices: Prices) -> Pricing | None:
    """Return the user's price for the charge's model. A price for the model at that host takes precedence."""
    return prices.get(f"{charge.model}@{charge.terms.get('host')}", prices.get(charge.model))


def dollars_for(charge: Charge, prices: Prices) -> float:
    """Return the dollars for one charge. Raise `BudgetError` if the charge has no known price."""
    if charge.terms.get("billing") == "waived":
        return 0
    if (price := own_price(charge, prices)) is not None:
        if not is_amount(dollars := price(charge.usage)):
            raise BudgetError(f"The price of {charge.model!r:.200} must return dollars, not {dollars!r:.40}.")
        return max(dollars + _surcharge(price, charge), 0) if isinstance(price, Price) else dollars
    if not charge.model:
        raise BudgetError(
            "Usage that names no model has no price. Pass model='battery:model-id' to add_usage, "
            "or price all such usage with prices={'': Price(...)}."
        )
    if (listed := listed_dollars(charge)) is None:
        service = "".join(f" with {name} {value!r}" for name, value in UNLISTED_SERVICES.items() & charge.terms.items())
        raise BudgetError(
            f"No price is known for {charge.model!r:.200}{service}. Upgrade genai-prices, or pass "
            f"prices={{{charge.model!r:.200}: Price(input=..., output=...)}}, with zeros if it is free."
        )
    return listed
