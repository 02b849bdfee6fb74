// The first screen, the meter, and moving between the steps.

import * as bring from "./bring.js";
import * as record from "./record.js";
import * as review from "./review.js";
import {
  action, call, changes, choices, fromTemplate, hideFault, isStopped, length, refresh, setText, silence, state,
} from "./studio.js";
import * as train from "./train.js";
import * as use from "./use.js";

const BUSY_MILLISECONDS = 1000, IDLE_MILLISECONDS = 3000;

const welcome = {
  enter() {
    const codes = choices.languages.map(language => language.code), own = navigator.language.toLowerCase();
    $("language").replaceChildren(...choices.languages.map(({name, code}) => new Option(name, code)));
    $("language").value = [own, own.split("-")[0]].find(code => codes.includes(code)) ?? "en-us";
  },
  render() { setText(document.querySelector(".folder"), state.folder); },
};

/** Each has `render`, and may have `enter` and `leave`. */
const screens = {welcome, record, bring, review, train, use};
let current = null;

function wantedScreen() {
  if (state.name === null) return "welcome";
  const named = location.hash.slice(1);
  if (Object.hasOwn(screens, named) && named !== "welcome") return named;
  if (state.run && !state.run.is_finished) return "train";
  if (state.jobs.bring.state === "running") return "bring";
  return state.voices.length ? "use" : "record";
}

function renderMeter(place) {
  const meter = place.firstElementChild ?? place.appendChild(fromTemplate("meter"));
  const {seconds, least, enough, plenty, expect} = state.meter;
  const goal = seconds < enough ? enough : plenty;
  const next = seconds < enough ? `Aim for ${length(enough)} or more.` : seconds < plenty ? `It keeps improving up to ${length(plenty)}.` : "";
  setText(meter.querySelector("h2"), seconds ? `${length(seconds)} of speech` : "No speech yet");
  setText(meter.querySelector("p"), `${seconds < least ? "" : `Good for: ${expect[0].toLowerCase()}${expect.slice(1)}`} ${next}`);
  // The first minutes matter most, so they fill two thirds of the bar.
  const share = goal === enough ? 2 * seconds / enough : 2 + (seconds - enough) / (plenty - enough);
  Object.assign(meter.querySelector("progress"), {max: 3, value: share, ariaValueText: length(seconds)});
  meter.querySelector("a").hidden = seconds < least;
}

function render() {
  const wanted = wantedScreen(), isEntering = wanted !== current;
  setText($("voice-name"), state.name ?? "");
  if (isEntering) {
    screens[current]?.leave?.();
    silence();
    hideFault();
    current = wanted;
    if (wanted !== "welcome") history.replaceState(null, "", `#${wanted}`);
    for (const name in screens) $(name).hidden = name !== wanted;
    document.querySelector("nav").hidden = wanted === "welcome";
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.hash === `#${wanted === "bring" ? "record" : wanted}` ? "step" : null;
    }
    const heading = $(wanted).querySelector("h1");
    document.title = `${heading.textContent} · Vocable Studio`;
    heading.focus({preventScroll: true});
    scrollTo(0, 0);
    screens[wanted].enter?.();
  }
  screens[wanted].render();
  $(wanted).querySelectorAll(".meter-place").forEach(renderMeter);
}

async function poll() {
  await refresh();
  const isBusy = isStopped() || Object.values(state?.jobs ?? {}).some(job => job.state === "running");
  setTimeout(poll, isBusy ? BUSY_MILLISECONDS : IDLE_MILLISECONDS);
}

$("new-voice").onsubmit = action(async () => {
  await call("voice", {name: $("name").value, language: $("language").value});
  await refresh();
});
$("dismiss").onclick = hideFault;
changes.addEventListener("change", render);
addEventListener("hashchange", () => state && render());
addEventListener("keydown", event => { if (event.key === "Escape") silence(); });
poll();
