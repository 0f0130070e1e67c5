"""Places orders, and records each shipment that the TypeScript service reports."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

from evtoutbox import Delivery, InvalidDeliveryError, Message
from evtoutbox.psycopg import Inbox, Outbox

DATABASE_URL = os.environ["DATABASE_URL"]

outbox = Outbox()
inbox = Inbox()


def place_orders(count: int) -> None:
    """Carry on from the last order that committed, so a restart neither skips nor repeats one."""
    with psycopg.connect(DATABASE_URL, autocommit=True) as db:
        while True:
            with db.transaction():
                # A killed process's last commit may still be under way, so wait for it.
                db.execute("SELECT pg_advisory_xact_lock(1)")
                placed = db.execute(
                    "INSERT INTO orders SELECT coalesce(max(id), 0) + 1 FROM orders"
                    " HAVING coalesce(max(id), 0) < %s RETURNING id",
                    (count,),
                ).fetchone()
                if placed is None:
                    return
                order = placed[0]
                outbox.enqueue(db, Message("orders.placed", {"order": order}, key=f"customer-{order % 100}"))


class Shipped(BaseHTTPRequestHandler):
    """The relay's webhook. It keeps a database connection for each of the relay's own."""

    protocol_version = "HTTP/1.1"

    def handle(self) -> None:
        with psycopg.connect(DATABASE_URL, autocommit=True) as self.db:
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            self.record(Delivery.from_http(self.headers, body))
        except InvalidDeliveryError:
            self.send_error(422)  # The relay does not try again.
        except psycopg.Error:
            self.send_error(503)  # It does, and this closes the connections.
        else:
            self.send_response_only(204)
            self.end_headers()

    def record(self, delivery: Delivery) -> None:
        with self.db.transaction():
            if not inbox.mark_seen(self.db, delivery.id):
                order = delivery.json()["order"]
                self.db.execute("UPDATE orders SET shipments = shipments + 1 WHERE id = %s", (order,))


def main() -> None:
    with psycopg.connect(DATABASE_URL) as db:
        db.execute(
            "CREATE TABLE IF NOT EXISTS orders (id integer PRIMARY KEY, shipments integer NOT NULL DEFAULT 0)"
        )
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Shipped)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    place_orders(int(os.environ.get("ORDERS", "10000")))
    threading.Event().wait()


if __name__ == "__main__":
    main()
