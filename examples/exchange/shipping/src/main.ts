// Ships each order that a relay posts here, and reports it. However often an order arrives, and
// whenever this process is killed, there is one shipment and one report.
import { createServer, type IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { InvalidDeliveryError, readDelivery } from "evtoutbox";
import { createInbox, createOutbox } from "evtoutbox/pg";
import { Pool } from "pg";

const outbox = createOutbox();
const inbox = createInbox();
const pool = new Pool({ connectionString: process.env.DATABASE_URL });
// Without listeners, a lost connection would end the process.
pool.on("error", console.error).on("connect", (client) => client.on("error", console.error));

async function ship(request: IncomingMessage): Promise<void> {
  const delivery = readDelivery(request.headers, await buffer(request));
  const order = (delivery.json() as { order?: unknown } | null)?.order;
  if (!Number.isInteger(order)) throw new InvalidDeliveryError("the payload has no order");

  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    if (!(await inbox.markSeen(client, delivery.id))) {
      await client.query("INSERT INTO shipments (order_id) VALUES ($1)", [order]);
      await outbox.enqueue(client, { topic: "orders.shipped", key: delivery.key, payload: { order } });
    }
    await client.query("COMMIT");
    client.release();
  } catch (error) {
    client.release(true); // Closing the connection rolls back.
    throw error;
  }
}

// It has no unique key, so a second effect would show.
await pool.query("CREATE TABLE IF NOT EXISTS shipments (order_id integer NOT NULL)");

createServer((request, response) => {
  ship(request).then(
    () => response.writeHead(204).end(),
    (error: unknown) => {
      console.error(error);
      // A relay gives a message up after 422, and tries it again after 503.
      response.writeHead(error instanceof InvalidDeliveryError ? 422 : 503).end();
    },
  );
}).listen(Number(process.env.PORT), "127.0.0.1");
