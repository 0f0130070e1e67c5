class OutboxError(Exception):
    """The base of this package's errors. A driver's errors are not wrapped, so retry loops see them."""


class InvalidMessageError(OutboxError, ValueError):
    """A message breaks a limit. Nothing was added, and the transaction is still usable."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        self.problem = problem

    def __str__(self) -> str:
        return f"invalid message: {self.field} {self.problem}"


class IDConflictError(OutboxError):
    """An ID is stored with another topic or key. Nothing was added, and the transaction is still usable."""

    def __init__(self, id: str, topic: str, key: str | None) -> None:
        super().__init__(id, topic, key)
        self.id = id
        self.topic = topic
        self.key = key

    def __str__(self) -> str:
        return (
            f"message ID conflict: {self.id!r} already names a message with topic {self.topic!r} "
            f"and key {self.key!r}; give each message an ID of its own, or leave it out"
        )


class NoTransactionError(OutboxError):
    """The call was given no open transaction, so its write would have been committed on its own."""


class SetupError(OutboxError):
    """A mistake that a retry will not fix, such as a bad option or a missing table."""


class InvalidDeliveryError(OutboxError, ValueError):
    """A delivery has no valid `Outbox-Id`, or cannot be decoded. Receiving it again will not help."""
