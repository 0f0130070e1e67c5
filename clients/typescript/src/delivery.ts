import { InvalidDeliveryError, quote } from "./errors.js";
import { requireText } from "./internal/message.js";
import { asBytes, typeName } from "./internal/payload.js";

/** A message as a consumer gets it. */
export interface Delivery {
  /** Pass this to `markSeen`. */
  readonly id: string;
  readonly topic: string;
  readonly key: string | undefined;
  /** When the message was enqueued, unless its header is missing or invalid. */
  readonly createdAt: Date | undefined;
  /** All but the `Outbox-` headers, with their names as they arrived. */
  readonly headers: Record<string, string>;
  readonly payload: Uint8Array;
  /** Returns the payload as UTF-8, or throws an `InvalidDeliveryError`. */
  text(): string;
  /** Returns the payload as JSON, or throws an `InvalidDeliveryError`. */
  json(): unknown;
}

/** An object of headers, anything that iterates over pairs, or a list of objects. Values may be bytes or lists. */
export type DeliveryHeaders = object | null | undefined;

/**
 * Reads a delivery over HTTP, NATS, Kafka or RabbitMQ, also as a CloudEvent, from the headers and the body as the
 * client gives them. Throws an `InvalidDeliveryError` if it has no valid `Outbox-Id`.
 */
export function readDelivery(headers: DeliveryHeaders, body?: Uint8Array | ArrayBuffer | string | null): Delivery {
  let pairs = entries(headers).flatMap(([name, value]): [string, string][] => {
    const text = asText(Array.isArray(value) ? value.at(-1) : value);
    return text === undefined ? [] : [[name, text]];
  });
  // Only an HTTP server puts our header's name in lower case. Node's and fetch's read values as Latin-1.
  if (pairs.some(([name]) => name === "outbox-id")) pairs = pairs.map(([name, value]) => [name, fromLatin1(value)]);

  const folded = new Map(pairs.map(([name, value]) => [name.toLowerCase(), value]));
  const id = decode("the message is not from a relay: the header Outbox-Id is missing or invalid", () =>
    requireText("id", folded.get("outbox-id")),
  );
  const createdAt = new Date(folded.get("outbox-created-at") ?? NaN);
  const payload = typeof body === "string" ? Buffer.from(body) : asBytes(body ?? Buffer.alloc(0));
  if (!payload) throw new TypeError(`the body must be bytes or a string, not ${typeName(body)}; pass it unparsed`);

  const text = (): string => decode("the payload is not UTF-8", () => utf8.decode(payload));
  return {
    id,
    topic: folded.get("outbox-topic") ?? "",
    key: folded.get("outbox-key") || undefined,
    createdAt: Number.isNaN(createdAt.getTime()) ? undefined : createdAt,
    headers: Object.fromEntries(pairs.filter(([name]) => !/^outbox-/i.test(name))),
    payload,
    text,
    json: () => decode("the payload is not JSON", (): unknown => JSON.parse(text())),
  };
}

/**
 * Reads the fields of a Redis stream's entry: an object, a map, or a list of names and values in turn. If payloads
 * may be binary, have the client return buffers.
 */
export function readRedis(fields: object): Delivery {
  const pairs = Array.isArray(fields) ? inPairs(fields as unknown[]) : entries(fields);
  const payload = pairs.find(([name]) => name === "payload");
  if (!payload) throw new InvalidDeliveryError("the entry has no field named payload");
  const headers = pairs
    .filter((pair) => pair !== payload)
    .map(([name, value]) => [name === "Outbox-Header-payload" ? "payload" : name, value]);
  return readDelivery(headers, payload[1] as Uint8Array | string);
}

/** A message from SQS's SDK, a Lambda's SQS record, or a notification of SNS, such as a Lambda's `record.Sns`. */
export interface SqsMessage {
  readonly Body?: string | undefined;
  readonly body?: string | undefined;
  readonly Message?: string | undefined;
  readonly MessageAttributes?: object | undefined;
  readonly messageAttributes?: object | undefined;
}

/** Reads a delivery from SQS or SNS, and undoes the encoding of what those cannot carry. */
export function readSqs(message: SqsMessage): Delivery {
  const body = message.Body ?? message.body ?? message.Message ?? "";
  const attributes = new Map<string, string>();
  for (const [name, attribute] of entries(message.MessageAttributes ?? message.messageAttributes)) {
    const { StringValue, stringValue, Value } = (attribute ?? {}) as Record<string, unknown>;
    const value = StringValue ?? stringValue ?? Value;
    if (typeof value === "string") attributes.set(name, value);
  }
  const packed = attributes.get("Outbox-Headers");
  if (packed === undefined && !attributes.has("Outbox-Id")) {
    const envelope = snsEnvelope(body);
    if (envelope) return readSqs(envelope);
    throw new InvalidDeliveryError(
      'the message has no Outbox-Id attribute; receive with MessageAttributeNames: ["All"]',
    );
  }

  const fault = "the attribute Outbox-Headers is not a JSON object of strings";
  const others = decode(fault, (): unknown => JSON.parse(packed ?? "{}"));
  if (typeName(others) !== "Object" || entries(others as object).some(([, value]) => typeof value !== "string")) {
    throw new InvalidDeliveryError(fault);
  }
  const payload = sqsPayload(body, attributes.get("Outbox-Encoding"));
  return readDelivery([...entries(others as object), ...attributes], payload);
}

/** Finds the envelope that a subscription without raw message delivery adds. */
function snsEnvelope(body: string): SqsMessage | undefined {
  try {
    const { Type, Message, MessageAttributes } = JSON.parse(body) as SqsMessage & { Type?: unknown };
    return Type === "Notification" && typeof Message === "string" ? { Message, MessageAttributes } : undefined;
  } catch {
    return undefined;
  }
}

function sqsPayload(body: string, encoding: string | undefined): Uint8Array | string {
  if (encoding === undefined) return body;
  if (encoding === "empty") return "";
  if (encoding !== "base64") {
    throw new InvalidDeliveryError(
      `the attribute Outbox-Encoding is ${quote(encoding)}, which this version cannot decode`,
    );
  }
  const payload = Buffer.from(body, "base64");
  // Node skips what is not base64, with no error.
  if (payload.toString("base64") !== body) throw new InvalidDeliveryError("the body is not base64, as it claims to be");
  return payload;
}

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Drops the cause, which may quote the payload. */
function decode<T>(fault: string, attempt: () => T): T {
  try {
    return attempt();
  } catch {
    throw new InvalidDeliveryError(fault);
  }
}

/** Reads Latin-1 text as UTF-8. Text that was already decoded is returned unchanged. */
function fromLatin1(value: string): string {
  if (/[\u0100-\uffff]/.test(value)) return value;
  try {
    return utf8.decode(Buffer.from(value, "latin1"));
  } catch {
    return value;
  }
}

/** Returns nothing for a table or a list, such as a broker adds. */
function asText(value: unknown): string | undefined {
  if (typeof value === "string" || typeof value === "number" || typeof value === "boolean") return String(value);
  return asBytes(value)?.toString();
}

function entries(headers: DeliveryHeaders): [string, unknown][] {
  if (typeof headers !== "object" || headers === null) return [];
  if (!(Symbol.iterator in headers)) return Object.entries(headers);
  return [...(headers as Iterable<DeliveryHeaders>)].flatMap((item) =>
    Array.isArray(item) ? inPairs(item as unknown[]) : entries(item),
  );
}

function inPairs(flat: readonly unknown[]): [string, unknown][] {
  return flat.flatMap((name, i): [string, unknown][] => (i % 2 === 0 ? [[asText(name) ?? "", flat[i + 1]]] : []));
}
