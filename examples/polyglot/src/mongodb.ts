import { MongoClient, Timestamp } from "mongodb";
import { type Bank, keyOf, topic } from "./bank.js";

interface Account {
  _id: string;
  balance: number;
  version: number;
}

export async function openMongoDB(url: string): Promise<Bank> {
  const client = await MongoClient.connect(url, { writeConcern: { w: "majority" } });
  const accounts = client.db().collection<Account>("accounts");
  const outbox = client.db().collection("outbox");

  return {
    // withTransaction runs the callback again after a conflict. Only the run that commits leaves a message.
    deposit: (deposit) =>
      client.withSession((session) =>
        session.withTransaction(async () => {
          // This locks the account, so its messages are written in the order of their commits.
          const account = await accounts.findOneAndUpdate(
            { _id: deposit.account },
            { $inc: { balance: deposit.amount, version: 1 } },
            { session, upsert: true, returnDocument: "after" },
          );
          if (account === null) throw new Error("the account was not saved");
          const event = { ...deposit, version: account.version };

          await outbox.insertOne(
            {
              topic,
              ordering_key: keyOf(deposit.account),
              headers: [{ name: "Producer", value: "typescript" }],
              payload: JSON.stringify(event),
              seq: new Timestamp({ t: 0, i: 0 }), // The server fills it in.
            },
            { session }, // Without this, the insert is outside the transaction.
          );
          return event;
        }),
      ),
    close: () => client.close(),
  };
}
