"""A transactional outbox: store messages with your own change, and let the relay deliver them.

Import `Outbox` and `Inbox` from your driver's module, such as `evtoutbox.psycopg`.
The classes of those names here are their bases, for type annotations.
"""

from ._api import AsyncInbox, AsyncOutbox, Inbox, Outbox
from ._delivery import Delivery
from ._errors import (
    IDConflictError,
    InvalidDeliveryError,
    InvalidMessageError,
    NoTransactionError,
    OutboxError,
    SetupError,
)
from ._message import Cancellation, CancelOutcome, Message, Receipt

__all__ = [
    "AsyncInbox",
    "AsyncOutbox",
    "CancelOutcome",
    "Cancellation",
    "Delivery",
    "IDConflictError",
    "Inbox",
    "InvalidDeliveryError",
    "InvalidMessageError",
    "Message",
    "NoTransactionError",
    "Outbox",
    "OutboxError",
    "Receipt",
    "SetupError",
]
