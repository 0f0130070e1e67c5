// The databases that e2e/clients starts, each with an outbox and an inbox.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { MongoClient } from "mongodb";
import { createConnection } from "mysql2/promise";
import { Client } from "pg";
import { openSqlite } from "./cells.js";

export type Store = "POSTGRES" | "MYSQL" | "MARIADB" | "SQLITE" | "MONGODB";

export function variable(name: string): string {
  const value = process.env[`EVTOUTBOX_${name}`];
  assert.ok(value, `EVTOUTBOX_${name} is not set; run this through: go test -C e2e ./clients -run TypeScript`);
  return value;
}

export const urlOf = (store: Store) => variable(`${store}_URL`);

export const exec = promisify(execFile);

export async function evtoutbox(store: Store, command: string, ...flags: string[]): Promise<string> {
  return (await exec(variable("BIN"), [command, "--store", urlOf(store), ...flags])).stdout;
}

/** Runs a statement on a connection of its own, and returns any rows. */
export async function query(store: Store, text: string): Promise<Record<string, unknown>[]> {
  if (store === "SQLITE") {
    const db = openSqlite(urlOf(store));
    const rows = db.prepare<[], Record<string, unknown>>(text).all();
    db.close();
    return rows;
  }
  if (store === "POSTGRES") {
    const client = new Client(urlOf(store));
    await client.connect();
    return (await client.query(text).finally(() => client.end())).rows;
  }
  const connection = await createConnection({ uri: urlOf(store), multipleStatements: true });
  return (await connection.query(text).finally(() => connection.end()))[0] as Record<string, unknown>[];
}

/** Returns the committed messages on a topic, in order. */
export async function stored(store: Store, topic: string, table = "outbox"): Promise<{ id: string; hex: string }[]> {
  if (store === "MONGODB") {
    const client = new MongoClient(urlOf(store));
    const found = client.db().collection(table).find({ topic }).sort({ seq: 1 }).toArray();
    return (await found.finally(() => client.close())).map(({ _id, payload }) => ({
      id: String(_id),
      hex: payload.toString("hex"),
    }));
  }
  const mark = store.startsWith("M") ? "`" : '"';
  const name = mark + table.replaceAll(mark, mark + mark) + mark;
  const rows = await query(store, `SELECT id, payload FROM ${name} WHERE topic = '${topic}' ORDER BY seq`);
  return rows.map(({ id, payload }) => ({ id: String(id), hex: (payload as Buffer).toString("hex") }));
}

export async function storedIds(store: Store, topic: string, table?: string): Promise<string[]> {
  return (await stored(store, topic, table)).map(({ id }) => id);
}

let names = 0;

/** Returns a name that no other test has, in any process. */
export const unique = () => `n${process.pid}_${names++}`;

export async function until(condition: () => Promise<boolean>): Promise<void> {
  for (const deadline = Date.now() + 120_000; !(await condition()); await setTimeout(20)) {
    assert.ok(Date.now() < deadline, `never came true: ${condition.toString()}`);
  }
}

export const tomorrow = () => new Date(Date.now() + 86_400_000);
