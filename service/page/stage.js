// Samples on their way. The server is quicker than the eye, so its drafts are kept as frames and played back.

import { byId, make, nats } from "./dom.js";

const WHOLE_MS = 4000; // the longest that a replay should take
const SLOWEST_MS = 320;
const FASTEST_MS = 40;

const [list, timeline, slider, position] = ["samples", "timeline", "frame", "position"].map(byId);
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

let model;
let frames; // frames[f][i] is sample i's tokens, the same array for as long as they do not change
let painted; // the frame on view
let samples; // the reply's, once it has come
let timer;

export function clear() {
  pause();
  [frames, painted, samples] = [[[]], [], null];
  list.replaceChildren();
  list.style.removeProperty("--longest");
  timeline.hidden = true;
}

export function begin(chosen) {
  model = chosen;
  list.classList.toggle("words", model.tokens === "word");
  play();
}

export function add(drafts) {
  const frame = frames.at(-1).slice();
  for (const { index, tokens } of drafts) {
    frames[0][index] ??= model.source === "uniform" ? tokens : tokens.map(() => null);
    frame[index] = tokens;
    list.style.setProperty("--longest", Math.max(list.style.getPropertyValue("--longest"), widthOf(tokens)));
  }
  frames.push(frame);
}

export function finish(finished) {
  samples = finished;
  const watched = frames.length > 1;
  const last = frames.at(-1);
  const drafts = samples.map(({ text }, index) => ({ index, tokens: tokensOf(text) }));
  const behind = drafts.filter(({ index }) => last[index]?.join(gap()) !== samples[index].text);
  if (behind.length) add(behind);
  timeline.hidden = !watched;
  if (stillness.matches || !watched) seek(frames.length - 1);
}

const gap = () => (model.tokens === "word" ? " " : "");
const tokensOf = (text) => (gap() ? text.split(" ") : [...text]);
const widthOf = (tokens) => tokens.length * (["word", "bpe", "subword"].includes(model.tokens) ? 6 : 1);

function pause() {
  clearTimeout(timer);
  list.ariaBusy = "false";
}

function seek(frame) {
  pause();
  show(frame);
}

function play(frame = 0) {
  pause();
  list.ariaBusy = "true";
  const pace = Math.min(SLOWEST_MS, WHOLE_MS / frames.length);
  const next = () => {
    const ahead = frame + Math.ceil(FASTEST_MS / pace);
    play(painted.length ? Math.min(frames.length - 1, ahead) : 0);
  };
  if (samples || !stillness.matches) show(frame);
  if (samples && frame === frames.length - 1) pause();
  else timer = setTimeout(next, painted.length ? Math.max(FASTEST_MS, pace) : FASTEST_MS);
}

function show(frame) {
  const finished = samples && frame === frames.length - 1;
  const rows = Array.from(frames[0], (noise, index) => frames[frame][index] ?? noise ?? []);
  rows.forEach((tokens, index) => {
    const row = list.children[index] ?? list.appendChild(make("li", "", make("bdi", "text"), make("span", "hint")));
    if (tokens !== painted[index]) row.firstChild.replaceChildren(...spans(tokens, painted[index] ?? tokens));
    const loglik = finished ? samples[index].loglik : null;
    row.lastChild.textContent = loglik == null ? "" : nats(loglik);
  });
  painted = rows;
  slider.max = frames.length - 1;
  slider.value = frame;
  position.textContent = `${frame} / ${slider.max}`;
}

function spans(tokens, before) {
  return tokens.flatMap((token, place) => {
    const kind = token === null ? "masked" : token === before[place] ? "" : "fresh";
    return [place ? gap() : "", make("span", kind, token ?? "")];
  });
}

slider.addEventListener("input", () => seek(slider.valueAsNumber));
byId("replay").addEventListener("click", () => play());
