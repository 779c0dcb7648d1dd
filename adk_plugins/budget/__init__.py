"""`Budget`, a plugin that limits what a run may spend, and `cost`, which converts charges to dollars.

- `plugin.py` enforces the limit. `forecast.py` estimates each call, so that parallel calls wait if they might exceed
  it.
- `prices.py` has `cost` and the user's prices, and `price_list.py` looks up the bundled prices.
- `shared.py` is the budget of a whole batch.
"""

from adk_core import BudgetError
from adk_plugins.budget.plugin import Budget
from adk_plugins.budget.prices import Price, cost

__all__ = ["Budget", "BudgetError", "Price", "cost"]
