const brand = Symbol.for("evtoutbox.error");

/** The base of this package's errors. A driver's errors pass unwrapped, so that your retry loop still knows them. */
export class OutboxError extends Error {
  protected static readonly kind: string = "OutboxError";

  constructor(message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.name = new.target.kind;
    Object.defineProperty(this, brand, { value: true });
  }

  /** One program may load both the ESM and the CommonJS build, each with its own classes. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (typeof value !== "object" || value === null || !(brand in value)) return false;
    return this === OutboxError || ("name" in value && value.name === this.kind);
  }
}

/** A message breaks a limit. None of the call's messages was added, and the transaction is still usable. */
export class InvalidMessageError extends OutboxError {
  protected static override readonly kind = "InvalidMessageError";

  constructor(
    /** The property to blame, such as `topic`. */
    readonly field: string,
    /** Reads on from the field's name: "is required". It quotes no payload and no header's value. */
    readonly problem: string,
    options?: { cause?: unknown },
  ) {
    super(`invalid message: ${field} ${problem}`, options);
  }
}

/** An ID is stored with another topic or key. None of the call's messages was added, and the transaction is still usable. */
export class IdConflictError extends OutboxError {
  protected static override readonly kind = "IdConflictError";

  constructor(
    readonly id: string,
    topic: string,
    key: string,
  ) {
    super(
      `the ID ${quote(id)} already names a message with topic ${quote(topic)} and key ${quote(key)}; ` +
        "give each message an ID of its own, or leave it out",
    );
  }
}

/** The call was made on a pool, or with no transaction open. */
export class NoTransactionError extends OutboxError {
  protected static override readonly kind = "NoTransactionError";

  constructor(remedy: string, options?: { cause?: unknown }) {
    super(`no transaction is open: ${remedy}`, options);
  }
}

/** An option is wrong, or the table or a statement's result is not as it should be. */
export class SetupError extends OutboxError {
  protected static override readonly kind = "SetupError";
}

/** A delivery has no `Outbox-Id`, or cannot be decoded. Receiving it again will not help. */
export class InvalidDeliveryError extends OutboxError {
  protected static override readonly kind = "InvalidDeliveryError";
}

/** @internal */
export function quote(text: string): string {
  return JSON.stringify(text.slice(0, 255));
}
