const brand = Symbol.for("evtoutbox.error");

/** The base of this package's errors. A driver's errors are not wrapped, so that your retry loop sees them. */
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
    /** The invalid property, such as `topic`. */
    readonly field: string,
    /** What is wrong with it, such as "is required". It never quotes the payload or a header's value. */
    readonly problem: string,
    options?: { cause?: unknown },
  ) {
    super(`invalid message: ${field} ${problem}`, options);
  }
}

/** An ID is stored with another topic or key. None of the call's messages was added, and the transaction is still usable. */
export class IdConflictError extends OutboxError {
  protected static override readonly kind = "IdConflictError";

  /** The stored message's key. */
  readonly key: string | undefined;

  constructor(
    readonly id: string,
    /** The stored message's topic. */
    readonly topic: string,
    key: string,
  ) {
    super(
      `message ID conflict: ${quote(id)} already names a message with topic ${quote(topic)} and key ${quote(key)}; ` +
        "give each message an ID of its own, or leave it out",
    );
    this.key = key || undefined;
  }
}

/** The call was made on a pool, or with no transaction open. */
export class NoTransactionError extends OutboxError {
  protected static override readonly kind = "NoTransactionError";

  constructor(remedy: string, options?: { cause?: unknown }) {
    super(`no open transaction: ${remedy}`, options);
  }
}

/** A mistake that a retry will not fix, such as a bad option or an unexpected result from a statement. */
export class SetupError extends OutboxError {
  protected static override readonly kind = "SetupError";
}

/** A delivery has no valid `Outbox-Id`, or cannot be decoded. Receiving it again will not help. */
export class InvalidDeliveryError extends OutboxError {
  protected static override readonly kind = "InvalidDeliveryError";
}

/** @internal */
export function quote(text: string): string {
  return JSON.stringify(text.slice(0, 255));
}
