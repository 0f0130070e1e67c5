"""The adapter for `evtoutbox conform --producer`. Its argument is a driver."""

import json
import os
import sys
from dataclasses import asdict
from datetime import datetime

from drivers import Client
from evtoutbox import IDConflictError, InvalidMessageError, Message, NoTransactionError


def message(fields):
    fields = dict(fields)
    payload = (
        bytes.fromhex(fields.pop("payload_hex")) if "payload_hex" in fields else fields.pop("payload_text")
    )
    if "deliver_after" in fields:
        fields["deliver_after"] = datetime.fromisoformat(fields["deliver_after"])
    return Message(payload=payload, **fields)


def result(tx, call):
    try:
        if "enqueue" in call:
            return {"receipts": [asdict(receipt) for receipt in tx.enqueue(*map(message, call["enqueue"]))]}
        if "cancel" in call:
            return {"outcomes": tx.cancel(*call["cancel"])}
        return {"first": not tx.mark_seen(call["mark_seen"])}
    except InvalidMessageError as error:
        return {"error": "invalid", "field": error.field}
    except IDConflictError:
        return {"error": "conflict"}
    except NoTransactionError:
        return {"error": "no_transaction"}


if __name__ == "__main__":
    names = (os.environ.get("EVTOUTBOX_" + name) for name in ("STORE", "TABLE", "INBOX", "SCHEMA"))
    client = Client(sys.argv[1], *names)
    for request in map(json.loads, sys.stdin.buffer):
        with client.transaction(request["transaction"]) as tx:
            results = [result(tx, call) for call in request["calls"]]
        print(json.dumps({"results": results}), flush=True)
