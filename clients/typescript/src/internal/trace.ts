/**
 * Every copy of @opentelemetry/api 1.x registers its providers under this symbol. Reading it needs no import,
 * which could be neither optional and synchronous in ESM, nor left out by a bundler.
 */
const registry = Symbol.for("opentelemetry.js.api.1");

type Carrier = Map<string, string>;

interface Providers {
  context?: { active(): unknown };
  propagation?: {
    inject(context: unknown, carrier: Carrier, setter: { set(to: Carrier, name: string, value: string): void }): void;
  };
}

/** Returns the headers that carry the active trace, or none. */
export function traceHeaders(): [string, string][] {
  const { context, propagation } = (globalThis as { [registry]?: Providers })[registry] ?? {};
  const carrier: Carrier = new Map();
  if (context) propagation?.inject(context.active(), carrier, { set: (to, name, value) => to.set(name, value) });
  return [...carrier];
}
