// Choosing a model, and the key.

import { ask, server } from "./api.js";
import { byId, count } from "./dom.js";
import * as sampling from "./sampling.js";
import * as scoring from "./scoring.js";

const UNITS = { char: "character", word: "word" };

const [select, unlock, key, trouble] = ["model", "unlock", "key", "trouble"].map(byId);
let served;

async function load() {
  trouble.textContent = "";
  try {
    served = await (await ask("models")).json();
  } catch (error) {
    if (error.status !== 401) trouble.textContent = `${error.message} Reload the page to try again.`;
    else if (server.key) trouble.textContent = "The server refused that key.";
    return;
  }
  const chosen = select.value;
  select.replaceChildren(...served.models.map(({ name }) => new Option(name, name, false, name === chosen)));
  byId("choice").hidden = false;
  if (!unlock.hidden) select.focus();
  unlock.hidden = true;
  choose();
  sampling.run();
}

function choose() {
  const model = served.models[select.selectedIndex];
  const unit = UNITS[model.tokens] ?? "token";
  byId("facts").textContent = [
    `up to ${count(model.max_length, unit)}`,
    `vocabulary of ${model.vocabulary.length.toLocaleString("en")}`,
    ...(model.source ? [`${model.source} source`] : []),
    `revision ${model.revision}`,
  ].join(" · ");
  sampling.choose(model, served.limits);
  scoring.choose(model);
}

select.addEventListener("change", choose);
server.addEventListener("locked", () => {
  unlock.hidden = false;
  key.focus();
});
unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  server.key = key.value.trim();
  unlock.reset();
  load();
});
load();
