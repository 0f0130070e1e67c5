"""A transactional outbox: store messages with your own change, and let the relay deliver them.

Take `Outbox` and `Inbox` from the module that is named after your driver, such as
`evtoutbox.psycopg`. The ones here are their base classes, for annotations.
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
