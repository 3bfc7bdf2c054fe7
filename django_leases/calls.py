"""An action that has been checked, and not yet stored."""

from typing import NamedTuple

from django_leases import lines, values
from django_leases.exceptions import InvalidInput


class Call(NamedTuple):
    func: str
    arguments: str
    line: str
    amounts: str
    tier: int = 0
    max_crashes: int = 0
    unique_key: str = ""
    run_after: float | None = None


def place(queue: str, needs: lines.Needs) -> tuple[str, str]:
    """A call's `line` and `amounts`."""
    line = lines.name_of(queue, needs)
    if len(line) > lines.MAX_NAME:
        message = f"The scopes' names are too long: together they may have {lines.MAX_NAME} characters."
        raise InvalidInput(message, "scopes")
    amounts = {scope: amount for scope, amount in needs.items() if amount != 1}
    return line, values.to_json(amounts, "amounts") if amounts else ""
