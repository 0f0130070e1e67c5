import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { Deposit } from "./bank.js";
import { openMongoDB } from "./mongodb.js";
import { openPostgres } from "./postgres.js";

const maxBodyBytes = 64 * 1024;

const url = process.env.DATABASE_URL ?? "";
if (!/^(postgres|mongodb)/.test(url)) {
  console.error("Set DATABASE_URL to postgres://HOST/DATABASE or mongodb://HOST/DATABASE.");
  process.exit(2);
}
const bank = await (url.startsWith("postgres") ? openPostgres(url) : openMongoDB(url));

function parseDeposit(body: string): Deposit | undefined {
  try {
    const { account, amount, note = "" } = JSON.parse(body) as Record<string, unknown>;
    const validAccount = typeof account === "string" && /^[\w-]{1,64}$/.test(account);
    const validAmount = typeof amount === "number" && Number.isSafeInteger(amount) && amount > 0;
    return validAccount && validAmount && typeof note === "string" ? { account, amount, note } : undefined;
  } catch {
    return undefined;
  }
}

async function handle(request: IncomingMessage): Promise<[status: number, body: object]> {
  if (request.method !== "POST" || request.url !== "/deposits") {
    return [404, { error: "use POST /deposits" }];
  }
  if (!(Number(request.headers["content-length"]) <= maxBodyBytes)) {
    return [413, { error: `send a Content-Length of at most ${maxBodyBytes}` }];
  }
  const deposit = parseDeposit(await text(request));
  if (deposit === undefined) {
    return [400, { error: "send JSON with an account (letters, digits, - and _) and a whole amount above zero" }];
  }
  return [201, await bank.deposit(deposit)];
}

const server = createServer(async (request, response) => {
  const [status, body] = await handle(request).catch((error: unknown) => {
    console.error(`deposit failed: ${error}`);
    return [500, { error: "the deposit failed" }] as const;
  });
  response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
});
server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => server.close(() => void bank.close()));
}
