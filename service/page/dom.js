/** An element. Strings among its children become text nodes, so nothing is ever parsed as markup. */
export function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

export const byId = (id) => document.getElementById(id);

export const count = (n, noun, nouns = `${noun}s`) => `${n.toLocaleString("en")} ${n === 1 ? noun : nouns}`;

export const nats = (loglik) => `${loglik.toFixed(2).replace("-", "−")} nats`;

export function offerLabels(select, labels) {
  select.replaceChildren(new Option("Any", ""), ...labels.map((label) => new Option(label, label)));
  select.closest("label").hidden = !labels.length;
}
