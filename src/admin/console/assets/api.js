// Asks the broker. Credentials stay in this page's memory, and go with every request.

let authorization = "";

export class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** With no user, the secret is a token. @param {string} user @param {string} secret */
export function present(user, secret) {
  const bytes = new TextEncoder().encode(`${user}:${secret}`);
  const pair = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  authorization = user ? `Basic ${pair}` : `Bearer ${encodeURI(secret.trim())}`;
}

export function hasPresented() {
  return authorization !== "";
}

/**
 * @template T
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @returns {Promise<T>}
 */
export async function get(path, query = {}) {
  const headers = new Headers(authorization ? { authorization } : {});
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { headers }).catch(() => {
    throw new Error("The broker cannot be reached.");
  });
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim());
  return response.json();
}
