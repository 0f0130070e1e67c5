export { readDelivery, readRedis, readSqs } from "./delivery.js";
export type { Delivery, DeliveryHeaders, SqsMessage } from "./delivery.js";
export {
  IdConflictError,
  InvalidDeliveryError,
  InvalidMessageError,
  NoTransactionError,
  OutboxError,
  SetupError,
} from "./errors.js";
export type * from "./types.js";
