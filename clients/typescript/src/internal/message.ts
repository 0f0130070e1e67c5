import { IdConflictError, InvalidMessageError, quote } from "../errors.js";
import type { Message, Receipt } from "../types.js";
import { encodePayload, loneSurrogate, typeName } from "./payload.js";
import { traceHeaders } from "./trace.js";

/** What decides whether a second use of an ID is a duplicate or a conflict. The key is "" if there is none. */
export interface Identity {
  readonly id: string;
  readonly topic: string;
  readonly key: string;
}

type Header = readonly [name: string, value: string];

/** A valid message that shares nothing with the caller's. */
export interface Prepared extends Identity {
  /** The ID was made just now, so it cannot be stored. */
  readonly generated: boolean;
  readonly payload: Buffer;
  readonly headers: readonly Header[];
  readonly priority: number;
  readonly deliverAfter: Date | undefined;
  readonly size: number;
}

export const maxTextBytes = 255;
const maxHeaders = 128;
const maxHeaderBytes = 32 << 10;
const fields = ["topic", "payload", "id", "key", "headers", "priority", "deliverAfter"];

// The relay reads the very first instant of the year 1 as no time at all.
const earliestTime = Date.parse("0001-01-01T00:00:00.001Z");

export function prepare(messages: readonly Message[], limit: number): Prepared[] {
  const trace = traceHeaders();
  return Array.from(messages, (message, index) => {
    try {
      return withTrace(prepareOne(message, limit), trace, limit);
    } catch (error) {
      if (error instanceof InvalidMessageError && messages.length > 1) {
        error.message = `message ${index + 1} of ${messages.length}: ${error.message}`;
      }
      throw error;
    }
  });
}

function prepareOne(message: unknown, limit: number): Prepared {
  if (typeName(message) !== "Object") {
    throw new InvalidMessageError("message", `must be an object with a topic and a payload, not ${typeName(message)}`);
  }
  const given = message as Partial<Record<keyof Message, unknown>>;
  // A misspelt key or deliverAfter would otherwise send the message out of order, or early.
  const unknown = Object.keys(given).find((name) => !fields.includes(name));
  if (unknown !== undefined) {
    throw new InvalidMessageError("message", `has the property ${quote(unknown)}; use only ${fields.join(", ")}`);
  }
  const ownId = checkText("id", given.id ?? "");
  const id = ownId || uuidv7();
  const topic = requireText("topic", given.topic);
  const key = checkText("key", given.key ?? "");
  const headers = checkHeaders(given.headers ?? {});
  const priority = checkPriority(given.priority ?? 0);
  const deliverAfter = checkTime(given.deliverAfter);
  const payload = encodePayload(given.payload);
  const size = Buffer.byteLength(id + topic + key) + headerBytes(headers) + payload.length;
  if (size > limit) {
    throw new InvalidMessageError(
      "payload",
      `makes the message ${size} bytes; the limit is ${limit}, so send less or raise maxMessageBytes`,
    );
  }
  return { id, generated: ownId === "", topic, key, payload, headers, priority, deliverAfter, size };
}

/** A trace never replaces the caller's own, and is left out if the message has no room for it. */
function withTrace(message: Prepared, trace: readonly Header[], limit: number): Prepared {
  if (trace.length === 0) return message;
  const names = new Set(message.headers.map(([name]) => name.toLowerCase()));
  const added = trace.filter(([name]) => !names.has(name.toLowerCase()));
  const headers = [...message.headers, ...added];
  const size = message.size + headerBytes(added);
  return names.has("traceparent") || size > limit || headersFault(headers) ? message : { ...message, headers, size };
}

export function requireText(field: string, text: unknown): string {
  if ((text ?? "") === "") throw new InvalidMessageError(field, "is required");
  return checkText(field, text);
}

function checkText(field: string, text: unknown): string {
  if (typeof text !== "string") throw new InvalidMessageError(field, `must be a string, not ${typeName(text)}`);
  const bytes = Buffer.byteLength(text);
  const fault = bytes > maxTextBytes ? `is ${bytes} bytes long; the limit is ${maxTextBytes}` : textFault(text);
  if (fault) throw new InvalidMessageError(field, fault);
  return text;
}

/** Says why some broker or database would alter or refuse the text. */
function textFault(text: string): string | undefined {
  if (!text.isWellFormed()) return loneSurrogate;
  if (/\p{Cc}/u.test(text)) return "contains a control character, such as a newline or tab; remove or encode it";
  if (text.startsWith(" ") || text.endsWith(" ")) return "begins or ends with a space; trim it";
  return undefined;
}

function checkHeaders(given: unknown): Header[] {
  if (typeName(given) !== "Object") {
    throw new InvalidMessageError("headers", `must be a plain object, not ${typeName(given)}`);
  }
  const headers = Object.entries(given as Record<string, unknown>).map(([name, value]): Header => {
    if (typeof value === "string") return [name, value];
    throw new InvalidMessageError("headers", `has a value for ${quote(name)} that is ${typeName(value)}, not a string`);
  });
  const fault = headersFault(headers);
  if (fault) throw new InvalidMessageError("headers", fault);
  return headers;
}

function headersFault(headers: readonly Header[]): string | undefined {
  if (headers.length > maxHeaders) return `has ${headers.length} entries; the limit is ${maxHeaders}`;
  const bytes = headerBytes(headers);
  if (bytes > maxHeaderBytes)
    return `holds ${bytes} bytes; the limit is ${maxHeaderBytes}, so move data to the payload`;
  const seen = new Set<string>();
  for (const [name, value] of headers) {
    const folded = name.toLowerCase();
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) {
      return `has the name ${quote(name)}; use only letters, digits and !#$%&'*+-.^_\`|~`;
    }
    if (folded.startsWith("outbox-"))
      return `has the name ${quote(name)}; names that begin with "Outbox-" are reserved`;
    if (seen.has(folded)) return `has ${quote(name)} twice; names must differ by more than case`;
    seen.add(folded);
    const fault = textFault(value);
    if (fault) return `has a value for ${quote(name)} that ${fault}`;
  }
  return undefined;
}

function headerBytes(headers: readonly Header[]): number {
  return headers.reduce((sum, [name, value]) => sum + Buffer.byteLength(name) + Buffer.byteLength(value), 0);
}

function checkPriority(priority: unknown): number {
  if (typeof priority !== "number" || !Number.isInteger(priority) || priority < -32768 || priority > 32767) {
    throw new InvalidMessageError("priority", "must be a whole number from -32768 to 32767");
  }
  return priority | 0; // Not -0, which BSON would keep as a double.
}

function checkTime(given: unknown): Date | undefined {
  if (given === undefined || given === null) return undefined;
  if (typeName(given) !== "Date")
    throw new InvalidMessageError("deliverAfter", `must be a Date, not ${typeName(given)}`);
  const time = given as Date;
  if (!(time.getUTCFullYear() >= 1 && time.getUTCFullYear() <= 9999)) {
    throw new InvalidMessageError("deliverAfter", "must be a valid Date in the years 1 to 9999");
  }
  return new Date(Math.max(time.getTime(), earliestTime));
}

function uuidv7(): string {
  const time = Date.now().toString(16).padStart(12, "0");
  // What follows a random UUID's version digit has the variant already.
  return `${time.slice(0, 8)}-${time.slice(8)}-7${crypto.randomUUID().slice(15)}`;
}

/** Returns the headers as SQL stores keep them. */
export function headersJson({ headers }: Prepared): string | null {
  return headers.length > 0 ? JSON.stringify(Object.fromEntries(headers)) : null;
}

/**
 * Given what is stored under any of the messages' IDs, returns the ones to insert and a receipt for each, or
 * throws an IdConflictError. An ID that is repeated counts as stored from its second use on.
 */
export function deduplicate(
  messages: readonly Prepared[],
  stored: readonly Identity[],
): { fresh: Prepared[]; receipts: Receipt[] } {
  const known = new Map(stored.map((first) => [first.id, first]));
  const fresh: Prepared[] = [];
  const receipts = messages.map((message) => {
    const first = known.get(message.id);
    if (!first) {
      known.set(message.id, message);
      fresh.push(message);
    } else if (first.topic !== message.topic || first.key !== message.key) {
      throw new IdConflictError(message.id, first.topic, first.key);
    }
    return { id: message.id, duplicate: first !== undefined };
  });
  return { fresh, receipts };
}

/** Returns the IDs that may be stored already. */
export function chosenIds(messages: readonly Prepared[]): string[] {
  return messages.filter((message) => !message.generated).map((message) => message.id);
}

/** Splits items into runs of a bounded count and weight. An item that is too heavy goes alone. */
export function chunks<T>(items: readonly T[], count: number, weight = Infinity, weigh?: (item: T) => number): T[][] {
  const runs: T[][] = [];
  let total = 0;
  for (const item of items) {
    const run = runs.at(-1);
    const own = weigh?.(item) ?? 0;
    total += own;
    if (run && run.length < count && total <= weight) {
      run.push(item);
    } else {
      runs.push([item]);
      total = own;
    }
  }
  return runs;
}
