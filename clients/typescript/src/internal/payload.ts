import { InvalidMessageError } from "../errors.js";

/** Names a value's built-in type. Unlike instanceof, it works across the contexts that test runners make. */
export function typeName(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/** Returns the bytes that a buffer or a view of one holds, without copying them. */
export function asBytes(value: unknown): Buffer | undefined {
  if (ArrayBuffer.isView(value)) return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  return typeName(value).endsWith("ArrayBuffer") ? Buffer.from(value as ArrayBuffer) : undefined;
}

export const loneSurrogate = "has half of a surrogate pair, which UTF-8 cannot hold";

/** Returns a copy, since the caller may reuse a buffer before the statement is sent. */
export function encodePayload(payload: unknown): Buffer {
  if (payload === undefined) throw new InvalidMessageError("payload", 'is required; use "" for an empty one');
  if (typeof payload === "string") {
    if (!payload.isWellFormed()) throw new InvalidMessageError("payload", loneSurrogate);
    return Buffer.from(payload);
  }
  const bytes = asBytes(payload);
  if (bytes) return Buffer.from(bytes);
  try {
    return Buffer.from(JSON.stringify(payload, refuseLoss));
  } catch (cause) {
    if (cause instanceof InvalidMessageError) throw cause;
    throw new InvalidMessageError("payload", "cannot be written as JSON; look for a cycle, or a toJSON that throws", {
      cause,
    });
  }
}

const jsonTypes = new Set(["Object", "Array", "String", "Number", "Boolean", "Null"]);

/** Refuses what JSON.stringify would turn into null or {} in silence. An undefined property is just left out. */
function refuseLoss(this: Record<string, unknown>, name: string, value: unknown): unknown {
  const refuse = (what: string): never => {
    const place = name === "" ? "" : ` at ${JSON.stringify(name.slice(0, 64))}`;
    throw new InvalidMessageError("payload", `has ${what}${place}, which JSON cannot hold; convert it first`);
  };
  if (value === undefined && name !== "" && !Array.isArray(this)) return value;
  if (!jsonTypes.has(typeName(value))) refuse(`a value of type ${typeName(value)}`);
  if (typeof value === "number" && !Number.isFinite(value)) refuse(String(value));
  if (value === null && typeName(this[name]) === "Date") refuse("an invalid Date");
  if (!name.isWellFormed() || (typeof value === "string" && !value.isWellFormed())) refuse("half of a surrogate pair");
  return value;
}
