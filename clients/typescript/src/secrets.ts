// A new key that can be logged.

import { inspect } from "node:util";

import type { CreatedApiKey } from "./types.js";

const HIDDEN = { apiKey: "<hidden>", awsSecretAccessKey: "<hidden>" };

/** A plain key stays as it is, since programs print that to hand the key over. */
export function discreet(key: CreatedApiKey): CreatedApiKey {
  if (key.awsSecretAccessKey === undefined) return key;
  return Object.defineProperty(key, inspect.custom, { value: () => ({ ...key, ...HIDDEN }) });
}
