"""The table of the bundled batteries."""

import pkgutil

from tests.references import source


def batteries():
    """Return each bundled battery by its name."""
    return {name: pkgutil.resolve_name(target) for name, target in source.entry_points("adk.batteries").items()}


def _row(name, battery):
    options = battery.options.__name__
    link = f"reference/options.md#{options.lower()}"
    key = address = f"[See its options]({link})"
    if provider := battery.provider:
        key = f"`{provider.api_key_env}`"
        address = ", or else ".join(f"`{each}`" for each in (provider.base_url_env, provider.base_url) if each)
    return f"| `{name}` | {key} | {address} | `{battery.wire}` | [`{options}`]({link}) |"


def page():
    rows = [_row(name, battery) for name, battery in sorted(batteries().items())]
    return [
        "# Bundled batteries",
        "A model is written `battery:model-id`. The options `api_key` and `base_url` take the place of a battery's "
        "environment\nvariables. Where a battery looks in several places, its options class lists them. "
        "The wire is the API that it speaks.",
        "\n".join(["| Battery | Key | Address | Wire | Options |", "|---|---|---|---|---|", *rows]),
    ]
