// The form for /sample.

import { ask, events } from "./api.js";
import { byId, count, offerLabels } from "./dom.js";
import { Panel } from "./panel.js";
import * as stage from "./stage.js";

const MOST_SAMPLES = 100; // more could not be watched

const panel = new Panel(byId("sampling"), "sample", { body, work, clear: stage.clear });
const controls = Object.fromEntries([...panel.form.querySelectorAll("[name]")].map((each) => [each.name, each]));
let model;

export function choose(chosen, limits) {
  model = chosen;
  const { n, steps, length, label, guidance, method } = controls;
  n.max = Math.min(MOST_SAMPLES, limits.max_samples);
  n.value &&= Math.min(n.value, n.max);
  steps.max = limits.max_steps;
  steps.placeholder = model.steps;
  length.max = model.max_length;
  offerLabels(label, model.labels);
  guidance.closest("label").hidden = !model.labels.length;
  for (const option of method.options) option.disabled = !model.methods.includes(option.value);
  if (!model.methods.includes(method.value)) method.value = model.methods.includes("dfm") ? "dfm" : "flow";
  disableWhatCannotApply();
  panel.reset();
}

export const run = () => panel.run();

panel.form.addEventListener("input", disableWhatCannotApply);

function disableWhatCannotApply() {
  const flow = controls.method.value === "flow" && "Not with the flow as the method";
  const template = !flow && controls.template.value && "Not with a template";
  const reasons = {
    steps: flow,
    corrector: flow,
    template: flow,
    order: flow || (model.source !== "mask" && "Needs a model with the mask source"),
    blank: flow || (!template && "Needs a template"),
    prefix: template,
    length: template,
    suffix: flow || template,
    guidance: flow || (!controls.label.value && "Needs a label"),
    novel: !model.fingerprints && "Needs a model trained with --fingerprints",
    valid_only: !model.valid_only && "Needs a SMILES model, and RDKit on the server",
    loglik: !model.methods.includes("flow") && "Needs a model with a flow",
  };
  for (const [name, reason] of Object.entries(reasons)) {
    controls[name].disabled = Boolean(reason);
    controls[name].closest("label").title = reason || "";
  }
}

function valueOf({ name, type, value, checked }) {
  if (type === "checkbox") return checked;
  if (type === "number") return Number(value);
  if (name !== "exclude") return value;
  const words = value.normalize().match(/\S+/g) ?? [];
  return model.tokens === "char" ? [...words.join("")] : words;
}

function body() {
  const isSet = (each) => (each.type === "checkbox" ? each.checked : each.value && each.value !== each.dataset.usual);
  const set = Object.values(controls).filter((each) => !each.disabled && isSet(each));
  return { model: model.name, ...Object.fromEntries(set.map((each) => [each.name, valueOf(each)])) };
}

async function work(request, signal) {
  const sifted = request.unique || request.novel || request.valid_only;
  stage.begin(model);
  const reply = sifted ? await (await ask("sample", request, signal)).json() : await watch(request, signal);
  signal.throwIfAborted();
  stage.finish(reply.samples);
  if (JSON.stringify(body()) === JSON.stringify(request)) panel.showCurl({ ...request, seed: reply.seed });
  const passes = count(reply.usage.passes, "network pass", "network passes");
  const summary = `${count(reply.samples.length, "sample")} from seed ${reply.seed}, in ${passes}.`;
  return sifted ? `${summary} Samples that are sifted cannot be watched on their way.` : summary;
}

async function watch(request, signal) {
  for await (const [name, data] of events(await ask("sample", { ...request, stream: true }, signal))) {
    signal.throwIfAborted();
    if (name === "step") stage.add(data.drafts);
    if (name === "done") return data;
    if (name === "error") throw new Error(data.error.message);
  }
  throw new Error("The connection was lost before the samples were finished.");
}
