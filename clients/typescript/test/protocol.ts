import type { Message } from "evtoutbox";

/** A message as the test vectors and `evtoutbox conform --producer` write it. */
export interface WireMessage extends Omit<Message, "payload" | "deliverAfter"> {
  payload_hex?: string;
  payload_text?: string;
  deliver_after?: string;
}

export function toMessage({ payload_hex, payload_text, deliver_after, ...rest }: WireMessage): Message {
  return {
    ...rest,
    payload: payload_text ?? Buffer.from(payload_hex ?? "", "hex"),
    deliverAfter: deliver_after === undefined ? undefined : new Date(deliver_after),
  };
}
