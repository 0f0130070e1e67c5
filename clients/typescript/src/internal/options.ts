import { quote, SetupError } from "../errors.js";
import type { InboxOptions, OutboxOptions } from "../types.js";

const day = 24 * 60 * 60 * 1000;

/** Returns the limit on a message's size. `others` are the options that the adapter reads itself. */
export function messageLimit(options: OutboxOptions, others: readonly string[]): number {
  checkKnown(options, ["maxMessageBytes", ...others]);
  return checkRange("maxMessageBytes", options.maxMessageBytes ?? 960 << 10, 8 << 20);
}

export function retention(options: InboxOptions, others: readonly string[]): number {
  checkKnown(options, ["retentionMs", ...others]);
  return checkRange("retentionMs", options.retentionMs ?? 7 * day, 100_000 * day);
}

function checkKnown(options: unknown, known: readonly string[]): void {
  if (typeof options !== "object" || options === null) throw new SetupError("the options must be an object");
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new SetupError(`there is no option ${quote(unknown)}; use ${known.join(", ")}`);
}

function checkRange(option: string, value: number, most: number): number {
  if (!Number.isInteger(value) || value < 1 || value > most) {
    throw new SetupError(`${option} must be a whole number from 1 to ${most}`);
  }
  return value;
}

export function checkName(option: string, name: unknown, maxBytes: number): string {
  if (typeof name !== "string" || name === "" || !name.isWellFormed() || /\p{Cc}/u.test(name)) {
    throw new SetupError(`${option} must be text that is not empty and has no control characters`);
  }
  if (Buffer.byteLength(name) > maxBytes) throw new SetupError(`${option} is longer than ${maxBytes} bytes`);
  return name;
}
