import pg from "pg";
import { type Bank, keyOf, topic } from "./bank.js";

export async function openPostgres(url: string): Promise<Bank> {
  const pool = new pg.Pool({ connectionString: url });
  pool.on("error", (error) => console.error(`lost an idle connection: ${error.message}`));
  await pool.query(
    "CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, balance bigint NOT NULL, version integer NOT NULL)",
  );

  return {
    async deposit(deposit) {
      // A transaction lives on one connection, which pool.query would not keep to.
      const client = await pool.connect();
      try {
        await client.query("BEGIN");
        // This locks the account, so its messages are written in the order of their commits.
        const { rows } = await client.query<{ version: number }>(
          `INSERT INTO accounts VALUES ($1, $2, 1)
           ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + $2, version = accounts.version + 1
           RETURNING version`,
          [deposit.account, deposit.amount],
        );
        if (rows[0] === undefined) throw new Error("the account was not saved");
        const event = { ...deposit, version: rows[0].version };

        // The function takes the string as text. Bound to the payload column, its backslashes would be read as escapes.
        await client.query("SELECT outbox_enqueue($1, $2, ordering_key => $3, headers => $4)", [
          topic,
          JSON.stringify(event),
          keyOf(deposit.account),
          { Producer: "typescript" },
        ]);
        await client.query("COMMIT");
        client.release();
        return event;
      } catch (error) {
        client.release(true); // Closing the connection rolls back.
        throw error;
      }
    },
    close: () => pool.end(),
  };
}
