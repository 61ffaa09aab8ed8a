// JSON as it travels: fields in snake_case, and integers of any size.

import { randomUUID } from "node:crypto";
import { types } from "node:util";

import { checkIdentifier, isPlain, refusal, unwritable } from "./values.js";

/** Node 20 cannot read or write raw numbers, so big ones pass through JSON as strings that start with this. */
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
/** Spelled out, it lets V8 skip ahead, which is several times faster than `LONG_DIGITS`. A fence does not match. */
const MANY_DIGITS = new RegExp(`(?:9|\\d\\d)${"\\d".repeat(15)}`);
const LONG_DIGITS = /[\s:,[]-?(?:\d{17}|9\d{15})/;
const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d[\d.eE+-]*/g;
/** What these fields hold is the user's, and keeps its names. */
const OPAQUE = new Set(["payload", "headers", "state", "checkpoint", "tags"]);
/** What these fields hold tells one lane, message or timer from another. */
const IDENTIFIERS = new Set(["key", "key_prefix", "idempotency_key", "timer", "cancel_timers", "message_id"]);
/** It stays small, since only the API's own fields are renamed. */
const camelCased = new Map<string, string>();

/** Throws a `TypeError` rather than change or drop a value. A property that is `undefined` is left out. */
export function encode(value: unknown): string {
  const text = JSON.stringify(rename(value, outgoing), faithfully);
  return text.includes(MARK) ? text.replace(MARKED, "$1") : text;
}

/** `item` is what `toJSON` has made of the property, if it has such a method. */
function faithfully(this: Record<string, unknown>, name: string, item: unknown): unknown {
  if (typeof item === "string") return item;
  if (typeof item === "bigint") return MARK + item.toString();
  const isElement = Array.isArray(this);
  // A function on an instance of a class is one of its methods, and not data.
  if (typeof item === "function" && !isElement && !isPlain(this)) return undefined;
  const what = item === undefined && isElement ? "undefined" : unwritable(item ?? this[name]);
  if (what) throw refusal(name, what);
  return item;
}

/** An integer that a number would round becomes a bigint. */
export function decode(text: string): unknown {
  const mayRound = MANY_DIGITS.test(text) && LONG_DIGITS.test(text);
  return rename(mayRound ? parseExactly(text) : JSON.parse(text), camelCase);
}

function parseExactly(text: string): unknown {
  let inString = false;
  const marked = text.replace(ESCAPE_QUOTE_OR_NUMBER, (token) => {
    if (token === '"') inString = !inString;
    const isBig = !inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isBig ? `"${MARK}${token}"` : token;
  });
  return JSON.parse(marked, (_, item: unknown) =>
    typeof item === "string" && item.startsWith(MARK) ? BigInt(item.slice(MARK.length)) : item,
  );
}

function rename(value: unknown, spell: (name: string, item: unknown) => string): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => rename(item, spell));
  if (!isPlain(value) && (types.isDate(value) || unwritable(value))) return value;
  const renamed: Record<string, unknown> = {};
  for (const name of Object.keys(value)) {
    const item = (value as Record<string, unknown>)[name];
    renamed[spell(name, item)] = isOpaque(name, value) ? item : rename(item, spell);
  }
  return renamed;
}

/** A `value` beside a `name` is that of a checkpoint in a reply. */
function isOpaque(name: string, holder: object): boolean {
  return OPAQUE.has(name) || (name === "value" && "name" in holder);
}

/** The name under which a field is sent, in a body or a query. Throws if it is an identifier that is not exact. */
export function outgoing(name: string, item: unknown): string {
  const spelled = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  if (IDENTIFIERS.has(spelled)) checkIdentifier(JSON.stringify(name), item);
  return spelled;
}

function camelCase(name: string): string {
  let spelled = camelCased.get(name);
  if (spelled === undefined) {
    spelled = name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    camelCased.set(name, spelled);
  }
  return spelled;
}
