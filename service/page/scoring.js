// The form for /loglik, and each token's surprise.

import { ask } from "./api.js";
import { byId, make, nats, offerLabels } from "./dom.js";
import { Panel } from "./panel.js";

const REMARKS = {
  conditional: "Under each token is its surprise in bits, given the length and the tokens before it.",
  latent: "Tokens are not coloured: this model's flow layers mix their terms, so none is one token's own surprise.",
  bound: "Tokens are not coloured: this model has no flow, so each score is an estimate of a lower bound.",
};

const [list, legend] = ["scores", "legend"].map(byId);
const panel = new Panel(byId("scoring"), "loglik", { body, work, clear });
const { sequences, label } = panel.form.elements;
let model;

export function choose(chosen) {
  model = chosen;
  offerLabels(label, model.labels);
  panel.reset();
}

function clear() {
  list.replaceChildren();
  legend.hidden = true;
}

function body() {
  return {
    model: model.name,
    sequences: sequences.value.split("\n").map((line) => line.trim()).filter(Boolean),
    ...(label.value && { label: label.value }),
    ...(model.methods.includes("flow") ? { per_token: true } : { method: "elbo" }),
  };
}

async function work(request, signal) {
  const { results, exact } = await (await ask("loglik", request, signal)).json();
  signal.throwIfAborted();
  results.forEach((result, index) => list.append(row(request.sequences[index], result)));
  const terms = exact ? results.find((result) => result.token_terms)?.token_terms : "bound";
  legend.hidden = terms !== "conditional";
  return REMARKS[terms] ?? "Nothing could be scored.";
}

function row(text, result) {
  const shown =
    result.token_terms === "conditional"
      ? make("bdi", "tiles", ...result.tokens.map((token, place) => tile(token, result.token_logliks[place])))
      : make("bdi", "text", text);
  return make("li", "", shown, result.error ? make("p", "fault", result.error.message) : figures(result));
}

function tile(token, loglik) {
  const bits = Math.abs(loglik) / Math.LN2;
  const element = make("span", "tile", make("b", "", token.replaceAll(" ", "␣")), make("small", "", bits.toFixed(1)));
  const blindGuess = Math.log2(Math.max(2, model.vocabulary.length));
  element.style.setProperty("--heat", Math.min(1, bits / (2 * blindGuess)));
  return element;
}

function figures({ loglik, stderr, bits_per_token, percentile }) {
  const total = stderr == null ? nats(loglik) : `${nats(loglik)} ± ${stderr.toFixed(2)}`;
  const rate = ` · ${bits_per_token.toFixed(2)} bits a token`;
  const rank = percentile == null ? "" : `more usual than ${percentile.toFixed(1)}% of held-out data`;
  return make("p", "figures", make("b", "", total), rate, make("span", "", rank));
}
