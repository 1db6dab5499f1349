// The server's API, with the key that the user gave.

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// A browser that is set to keep no data refuses even the tab's own storage.
function openStorage() {
  try {
    return sessionStorage;
  } catch {
    return {};
  }
}

const storage = openStorage();

export const hasKey = () => Boolean(storage.tesseraKey);

export function setKey(key) {
  storage.tesseraKey = key;
}

// The key goes in X-Api-Key, which leaves Authorization to a proxy's own login. X-Tessera-Page,
// which no other site's page can send, tells this one apart behind a proxy that changes Host.
export async function request(path, options = {}) {
  const key = hasKey() && { "X-Api-Key": storage.tesseraKey };
  const headers = { ...options.headers, ...key, "X-Tessera-Page": "1" };
  const response = await fetch(path, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error?.message ?? `status ${response.status}`);
}

export const getJson = async (path) => (await request(path)).json();

const post = (path, fields, signal) =>
  request(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(fields),
    signal,
  });

export const countTokens = async (prompt) =>
  (await (await post("tokenize", { prompt })).json()).count;

// Each series of /metrics by its name, summed over its labels.
export async function getMetrics() {
  const response = await request("metrics", { signal: AbortSignal.timeout(10_000) });
  const metrics = {};
  for (const [, name, value] of (await response.text()).matchAll(/^([\w:]+)\{.*\} (\S+)$/gm)) {
    metrics[name] = (metrics[name] ?? 0) + Number(value);
  }
  return metrics;
}

// Yields the chunks of a streamed reply, and throws if it does not reach its end.
export async function* streamChat(fields, signal) {
  const usage = { include_usage: true, continuous_usage_stats: true };
  const streaming = { stream: true, stream_options: usage, return_progress: true };
  const response = await post("v1/chat/completions", { ...fields, ...streaming }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the connection closed before the reply had ended");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((each) => each.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.code, chunk.error.message);
      yield chunk;
    }
  }
}
