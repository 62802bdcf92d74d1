// Talking to the server that served this page. `server` fires "locked" when a key is wanted.

export const server = Object.assign(new EventTarget(), { key: "" });

const address = (route) => new URL(route, location.origin + location.pathname).href;

/** The response, or an Error whose message is for people. It is a GET unless there is a body. */
export async function ask(route, body, signal) {
  const headers = server.key ? { Authorization: `Bearer ${server.key}` } : {};
  const post = body && {
    method: "POST",
    body: JSON.stringify(body),
    headers: { ...headers, "Content-Type": "application/json" },
  };
  const response = await fetch(address(route), { headers, signal, ...post }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) server.dispatchEvent(new Event("locked"));
  const reply = await response.json().catch(() => null); // a proxy's errors are not JSON
  const message = reply?.error?.message ?? `The server answered ${response.status}.`;
  const wait = Number(response.headers.get("Retry-After"));
  throw Object.assign(new Error(wait ? `${message} (try again in ${wait} s)` : message), {
    status: response.status,
  });
}

/** A response's server-sent events, as [name, data]. EventSource can send neither a body nor a key. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const blocks = (rest + value).split(/\r?\n\r?\n/);
    rest = blocks.pop();
    for (const lines of blocks.map((block) => block.split(/\r?\n/))) {
      const field = (name) => lines.filter((line) => line.startsWith(name)).map((line) => line.slice(name.length));
      const data = field("data:").join("\n");
      if (data) yield [field("event:").join("").trim(), JSON.parse(data)];
    }
  }
}

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** For a POSIX shell. It names the key's variable, since such lines get pasted into chats. */
export function curlLine(route, body) {
  const key = server.key ? ' -H "Authorization: Bearer $JUMPFLOW_API_KEY"' : "";
  return `curl ${quoted(address(route))}${key} -d ${quoted(JSON.stringify(body))}`;
}
