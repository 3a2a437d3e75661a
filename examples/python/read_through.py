"""Prints a customer's name. The cache calls the customers service when it has to."""

import sys

from dapr.clients import DaprClient


def profile_key(customer_id: str) -> str:
    """Fills the task's keyPattern, in which a value's % and : are escaped."""
    escaped = customer_id.replace("%", "%25").replace(":", "%3A")
    return f"custom:customer:{escaped}:profile"


def main(customer_id: str) -> None:
    with DaprClient() as client:
        state = client.get_state("cache", profile_key(customer_id))
    # No data means that the service answered 404. Any other failure has raised.
    print(state.json()["name"] if state.data else "no such customer")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: read_through.py CUSTOMER_ID")
    main(sys.argv[1])
