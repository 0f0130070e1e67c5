// evtoutbox conform --producer --store URL -- node build/adapter.js CELL
import { createInterface } from "node:readline";
import { IdConflictError, InvalidMessageError, NoTransactionError } from "evtoutbox";
import { cells, type Calls } from "./cells.js";
import { toMessage, type WireMessage } from "./protocol.js";

type Call = { enqueue: WireMessage[] } | { cancel: string[] } | { mark_seen: string };

async function answer(calls: Calls, call: Call): Promise<object> {
  try {
    if ("enqueue" in call) return { receipts: await calls.enqueue(call.enqueue.map(toMessage)) };
    if ("cancel" in call) return { outcomes: (await calls.cancel(call.cancel)).map(({ outcome }) => outcome) };
    return { first: !(await calls.markSeen(call.mark_seen)) };
  } catch (error) {
    if (error instanceof InvalidMessageError) return { error: "invalid", field: error.field };
    if (error instanceof IdConflictError) return { error: "conflict" };
    if (error instanceof NoTransactionError) return { error: "no_transaction" };
    throw error;
  }
}

const { EVTOUTBOX_STORE = "", EVTOUTBOX_TABLE, EVTOUTBOX_INBOX, EVTOUTBOX_SCHEMA } = process.env;
const schema = EVTOUTBOX_SCHEMA ? { schema: EVTOUTBOX_SCHEMA } : {};
const cell = await cells[process.argv[2] as keyof typeof cells](EVTOUTBOX_STORE, {
  outbox: { table: EVTOUTBOX_TABLE, ...schema },
  inbox: { table: EVTOUTBOX_INBOX, ...schema },
});
const rollback = new Error("roll back");

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line) as { transaction: string; calls: Call[] };
  const results: object[] = [];
  const work = async (calls: Calls) => {
    for (const call of request.calls) results.push(await answer(calls, call));
    if (request.transaction === "rollback") throw rollback;
  };
  const reply = await (request.transaction === "none" ? work(cell.outside) : cell.transaction(work)).then(
    () => ({ results }),
    (error: unknown) => (error === rollback ? { results } : { error: String(error) }),
  );
  console.log(JSON.stringify(reply));
}
await cell.close();
