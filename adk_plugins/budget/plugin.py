"""The `Budget` plugin, which forbids a model call once a prompt has spent its budget.

Spending is read from the stored charges, so the limit holds in whichever process continues the run.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

from adk_core import BudgetError, Charge, Generation, Options, OptionsError, Proceed, Request, Usage, hookimpl
from adk_plugins.budget import price_list
from adk_plugins.budget.account import Amount, Spending
from adk_plugins.budget.forecast import expected_usage, get_option
from adk_plugins.budget.prices import Prices, dollars_for, is_amount, own_price, validate_prices

# The accounts in which the model call in progress has a reservation. Its summary requests must not wait on those.
_HELD: ContextVar[tuple[Spending, ...]] = ContextVar("held_accounts", default=())


class Budget:
    """Raises `BudgetError` in place of a model call, once a prompt has spent `tokens` (input plus output) or `dollars`.

    Each prompt has the whole budget. `prices` has the same meaning as for `cost`. If `dollars` is set, a model with no
    known price is not called.

    Children that run in parallel reserve an estimate before each call, and wait while the reservations could use up
    the budget. The estimate includes `max_tokens` of output, or 4,096 tokens if that option is not set.
    """

    _SPENDER = "The run"

    def __init__(self, *, tokens: int | None = None, dollars: float | None = None, prices: Prices | None = None):
        if tokens is None and dollars is None:
            raise OptionsError("Budget needs tokens, dollars or both.")
        for name, limit in (("tokens", tokens), ("dollars", dollars)):
            if limit is not None and not is_amount(limit):
                raise OptionsError(f"A Budget's `{name}` must be a number that is at least 0, not {limit!r:.40}.")
        self._tokens = tokens
        self._dollars = dollars
        self._limit = Amount(math.inf if tokens is None else tokens, math.inf if dollars is None else dollars)
        self.prices = validate_prices(prices)

    def __repr__(self) -> str:
        return f"Budget(tokens={self._tokens}, dollars={self._dollars})"

    @hookimpl
    async def on_model_call(self, request: Request, charges: Sequence[Charge]) -> None:
        account = request.state.get(self)
        if account is None:
            account = request.state[self] = Spending()
            account.add_conversation(request.conversation, charges)
        await self._check_call(request, account)

    async def _check_call(self, request: Request, account: Spending) -> None:
        """Raise `BudgetError` if `account` is spent, or if the request's model needs a price and has none."""
        await self._count(account)
        self._raise_if_spent(account)
        await self._price_of(Usage(), f"{request.battery}:{request.model}", request.options.base_url)

    # This runs last, to see the model that a fallback or a router has chosen.
    @hookimpl(trylast=True)
    async def call_model(
        self, request: Request, proceed: Proceed, model: str, options: Options | Mapping[str, Any]
    ) -> Generation | None:
        """Make a child's model call wait until parallel calls leave room in the budget, then reserve its forecast."""
        base_url = get_option(options, "base_url")
        if self._runs_alone(request):
            await self._price_of(Usage(), model, base_url)
            return None
        usage = expected_usage(request, options)
        amount = Amount(usage.input_tokens + usage.output_tokens, await self._price_of(usage, model, base_url))
        accounts = [account for account in self._accounts(request) if account not in _HELD.get()]
        while full := await self._first_without_room(accounts):
            await full.wait_for_release()
        token = _HELD.set((*_HELD.get(), *accounts))
        try:
            with contextlib.ExitStack() as reservations:
                for account in accounts:
                    reservations.enter_context(account.reservation(amount))
                generation: Generation = await proceed()  # The response is charged before this returns.
                return generation
        finally:
            _HELD.reset(token)

    def _runs_alone(self, request: Request) -> bool:
        """Return whether no other model call under this budget can be in flight beside the request's."""
        return request.parent is None

    def _accounts(self, request: Request | None) -> list[Spending]:
        """Return this budget's spending record for the request's run and for each run above it that has one."""
        accounts = []
        while request is not None:
            if account := request.state.get(self):
                accounts.append(account)
            request = request.parent
        return accounts

    async def _first_without_room(self, accounts: Sequence[Spending]) -> Spending | None:
        """Return the first account that has no room for another call. Raise `BudgetError` if any account is spent."""
        # The price list may have to be loaded meanwhile, and more may be charged while it is.
        while any(account.uncounted() for account in accounts):
            for account in accounts:
                await self._count(account)
        for account in accounts:
            self._raise_if_spent(account)
        return next((account for account in accounts if not account.has_room(self._limit)), None)

    async def _count(self, account: Spending) -> None:
        """Count the new charges of `account`."""
        if any(map(self._needs_list, account.uncounted())):
            await price_list.load()
        account.count(lambda charge: 0 if self._dollars is None else dollars_for(charge, self.prices))

    def _raise_if_spent(self, account: Spending) -> None:
        spent = account.spent
        has_spent = f"{self._SPENDER} has spent{' an estimated' if account.has_estimates else ''}"
        if spent.tokens >= self._limit.tokens:
            raise BudgetError(f"{has_spent} {spent.tokens:,} tokens, and its budget is {self._tokens:,}.")
        if spent.dollars >= self._limit.dollars:
            raise BudgetError(f"{has_spent} ${spent.dollars:.6g}, and its budget is ${self._dollars:g}.")

    async def _price_of(self, usage: Usage, model: str, base_url: str | None) -> float:
        """Return the dollars for `usage`, or 0 with no dollar limit. Raise `BudgetError` if `model` has no price."""
        if self._dollars is None:
            return 0
        host = urlsplit(base_url).hostname if isinstance(base_url, str) else None
        charge = Charge(usage, model=model, terms={"host": host} if host else {})
        if self._needs_list(charge):
            await price_list.load()
        return dollars_for(charge, self.prices)

    def _needs_list(self, charge: Charge) -> bool:
        return self._dollars is not None and own_price(charge, self.prices) is None
