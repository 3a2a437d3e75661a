"""Turns each "customer changed" event into one tag invalidation.

It knows no cache key and no reader: the tag voids whatever any app has cached under it.
"""

import logging

from dapr.clients import DaprClient
from dapr.clients.exceptions import DaprGrpcError
from dapr.clients.grpc._response import TopicEventResponse
from dapr.common.pubsub.subscription import SubscriptionMessage

log = logging.getLogger("invalidator")


def invalidate(client: DaprClient, event: SubscriptionMessage) -> TopicEventResponse:
    match event.data():  # type: ignore[no-untyped-call]
        case {"id": str(customer_id)}:
            # Unlike a key, a tag holds its values unescaped.
            tag = f"customer:{customer_id}"
        case _:
            log.warning("dropped an event without an id")
            return TopicEventResponse("drop")
    try:
        client.delete_state("cache", f"cache-tag:{tag}")
    except DaprGrpcError as error:
        # Invalidating twice is harmless, and a lost invalidation leaves old values until their TTL.
        log.warning("will retry %r: %s", tag, error)
        return TopicEventResponse("retry")
    log.info("invalidated %r", tag)
    return TopicEventResponse("success")


def main() -> None:
    with DaprClient() as client:
        events = client.subscribe("events", "customer-changed")
        log.info("subscribed")
        for event in events:
            events.respond(event, invalidate(client, event).status)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    main()
