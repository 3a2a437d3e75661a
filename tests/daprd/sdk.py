"""Uses a state store through Dapr's SDK. It exits with a traceback if the store misbehaves."""

import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
from dapr.clients import DaprClient
from dapr.clients.grpc._request import TransactionalStateOperation, TransactionOperationType
from dapr.clients.grpc._state import Concurrency, StateItem, StateOptions


@contextmanager
def failing_with(code: grpc.StatusCode) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        assert error.code() == code, error
    else:
        raise AssertionError(f"expected {code}")


def check_state(client: DaprClient, store: str) -> None:
    a, b = uuid.uuid4().hex, uuid.uuid4().hex
    first_write = StateOptions(concurrency=Concurrency.first_write)

    def values() -> list[bytes | str]:
        found = {item.key: item.data for item in client.get_bulk_state(store, [a, b]).items}
        return [found[a], found[b]]

    assert values() == [b"", b""]
    client.save_state(store, a, b"\x00\xff", options=first_write)
    with failing_with(grpc.StatusCode.ABORTED):
        client.save_state(store, a, "second", options=first_write)

    old = client.get_state(store, a)
    assert old.data == b"\x00\xff"
    client.save_state(store, a, "1", etag=old.etag)
    with failing_with(grpc.StatusCode.ABORTED):
        client.save_state(store, a, "lost", etag=old.etag)
    with failing_with(grpc.StatusCode.ABORTED):
        client.delete_state(store, a, etag=old.etag)

    def move(etag: str) -> None:
        delete = TransactionalStateOperation(
            a, etag=etag, operation_type=TransactionOperationType.delete
        )
        client.execute_state_transaction(store, [TransactionalStateOperation(b, "1"), delete])

    with failing_with(grpc.StatusCode.INTERNAL):
        move(old.etag)
    assert values() == [b"1", b""]
    move(client.get_state(store, a).etag)
    assert values() == [b"", b"1"]

    client.save_bulk_state(store, [StateItem(a, "2"), StateItem(b, "3")])
    assert values() == [b"2", b"3"]


with DaprClient() as dapr:
    match sys.argv[1:]:
        case ["state", name]:
            check_state(dapr, name)
        case ["get", name, key]:
            print(dapr.get_state(name, key).text())
        case ["delete", name, key]:
            dapr.delete_state(name, key)
        case _:
            sys.exit("usage: sdk.py state STORE | get STORE KEY | delete STORE KEY")
