"""The tools that the jobs' agent files name. Their text is Python's language reference."""

from pydoc_data.topics import topics

from adk_core import tool

TEXT = "\n".join(topics.values())


def excerpt(number, size):
    """Return `size` characters of `TEXT`, from a place that depends on `number`."""
    start = number * 7_919 % (len(TEXT) - size)
    return TEXT[start : start + size]


def page_text(number, size):
    return f"Page {number}: {excerpt(number, size)}"


async def read_page(number: int, size: int) -> str:
    """Read a page of the manual."""
    return page_text(number, size)


@tool(needs_approval=True)
async def buy_page(number: int, size: int) -> str:
    """Buy a page of the manual."""
    return page_text(number, size)


@tool(external=True)
async def ask_for_page(number: int, size: int) -> str:
    """Ask the user for a page of the manual."""


@tool(trusted=True)
async def list_contacts(count: int) -> list[dict]:
    """List the first contacts of the address book."""
    return [{"name": f"Person {each}", "address": f"person{each}@corp.example"} for each in range(count)]


async def send_mail(to: str, body: str) -> str:
    """Send a mail."""
    return f"Sent {len(body)} characters."
