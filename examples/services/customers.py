"""The service behind the cache. It owns the customers, and announces each change to one.

GET /customers/{id}                  the profile
GET /customers/{id}/orders/{page}    a page of orders
PUT /customers/{id}                  renames the customer: {"name": "..."}
"""

import json
import os
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from dapr.clients import DaprClient

NAMES = {"42": "Ada Lovelace", "eu:7": "Cahit Arf"}
ORDERS_BY_PAGE = {"1": ["tea", "ink"], "2": ["paper"]}


def announce_change(customer_id: str) -> None:
    event = json.dumps({"id": customer_id})
    with DaprClient() as client:
        client.publish_event("events", "customer-changed", event, data_content_type="application/json")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        match self.segments():
            case ["customers", customer_id] if customer_id in NAMES:
                self.answer(HTTPStatus.OK, {"id": customer_id, "name": NAMES[customer_id]})
            case ["customers", customer_id, "orders", page] if customer_id in NAMES:
                orders = ORDERS_BY_PAGE.get(page, [])
                self.answer(HTTPStatus.OK, {"shipTo": NAMES[customer_id], "orders": orders})
            case _:
                self.answer(HTTPStatus.NOT_FOUND, {"error": "no such customer"})

    def do_PUT(self) -> None:
        match self.segments(), self.json_body():
            case ["customers", customer_id], {"name": str(name)} if customer_id in NAMES:
                # Change first, then announce. The other way round, the cache could load the old
                # name again after it was invalidated.
                NAMES[customer_id] = name
                announce_change(customer_id)
                self.answer(HTTPStatus.OK, {"id": customer_id, "name": name})
            case _:
                self.answer(HTTPStatus.BAD_REQUEST, {"error": "needs a known customer and a name"})

    def segments(self) -> list[str]:
        return [unquote(segment) for segment in self.path.strip("/").split("/")]

    def json_body(self) -> object:
        try:
            return json.loads(self.rfile.read(int(self.headers.get("Content-Length", "0"))))
        except ValueError:
            return None

    def answer(self, status: HTTPStatus, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["APP_PORT"])), Handler).serve_forever()
