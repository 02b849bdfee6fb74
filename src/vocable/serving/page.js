"use strict";

const UNREACHABLE = "The server does not answer. Check that vocable serve is still running, then try again.";
const UNFINISHED = "The model did not finish this text. Try again with another seed, or with shorter sentences.";

const showField = (id, shown) => { $(id).parentElement.hidden = !shown; };
const isShown = id => !$(id).parentElement.hidden;

function say(message, isFault = false) {
  $("status").textContent = message;
  $("status").classList.toggle("fault", isFault);
}

// The server

let model = null;

function keyFault() {
  showField("key", true);
  const needed = "This server needs its API key. Enter the one that it was started with.";
  return new Fault($("key").value ? "That API key is not right. Check it and try again." : needed, "key");
}

async function call(route, options = {}) {
  const key = $("key").value.trim(), headers = {"Content-Type": "application/json"};
  if (/[^ -~]/.test(key)) throw keyFault();
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(`v1/audio/${route}`, {...options, headers}).catch(() => null);
  if (!response) throw new Fault(UNREACHABLE);
  if (response.ok) return response;
  if (response.status === 401) throw keyFault();
  if (response.status === 429) throw new Fault("The server is busy with other requests. Try again in a moment.");
  const answer = await response.json().catch(() => null), seed = response.headers.get("X-Seed");
  throw new Fault((answer?.error?.message ?? UNREACHABLE) + (seed ? ` The seed was ${seed}.` : ""));
}

/** The server may have been started again, with another model. Returns the chosen voice if that has gone. */
async function refresh(signal) {
  const ask = async route => (await call(route, {signal})).json();
  const [{models}, {voices}] = await Promise.all([ask("models"), ask("voices")]);
  [model] = models;
  $("model").textContent = model.name;
  document.title = `${model.name} · Vocable`;

  const list = $("voices"), chosen = list.value, ids = voices.map(voice => voice.id), wasShown = isShown("voices");
  if (String(ids) !== String([...list.options].map(option => option.value))) {
    list.replaceChildren(...voices.map(voice => new Option(voice.name, voice.id)));
    list.value = ids.includes(chosen) ? chosen : model.fields.voice;
  }
  showField("voices", ids.length > 1);
  showField("voice", !ids.length && "voice" in model.fields);
  for (const name of ["seed", "temperature", "speed", "pitch", "volume", "instructions"]) {
    showField(name, name in model.fields);
  }
  $("voice").placeholder = model.fields.voice ?? "optional";
  for (const id of ["temperature", "pitch", "volume"]) $(id).placeholder = model.fields[id] ?? "";
  return wasShown && !ids.includes(chosen) ? chosen : null;
}

const voiceFault = gone => new Fault(`The server no longer has the voice ${gone}. Check the voice and speak again.`);

let refreshFault = null;

async function refreshQuietly() {
  if (current || asking) return;
  const last = refreshFault, fault = await refresh().then(gone => gone && voiceFault(gone), error => error);
  if (current || asking) return;
  refreshFault = fault;
  if (fault) say(fault.message, true);
  else if (last && $("status").textContent === last.message) say("");
}

// The form

function numberIn(id, low, high) {
  const typed = isShown(id) ? $(id).value.trim() : "", number = Number(typed.replace(",", "."));
  if (!typed) return model.fields[id];
  if (!(number >= low && number <= high)) throw new Fault(`The ${id} must be a number from ${low} to ${high}.`, id);
  return number;
}

function readForm() {
  const input = $("text").value, seed = $("seed").value.trim();
  const typed = id => (isShown(id) && $(id).value.trim()) || undefined;
  if (!input.trim()) throw new Fault("Type some text to speak.", "text");
  for (const id of ["text", "instructions"].filter(isShown)) {
    const length = [...$(id).value].length;
    if (length > model.max_chars) {
      throw new Fault(`That is ${length} characters, and this server takes ${model.max_chars}. Shorten it.`, id);
    }
  }
  if (!/^\d*$/.test(seed) || BigInt(seed) >= 2n ** 63n) {
    throw new Fault("The seed must be a whole number, such as 42. Leave it empty for a random one.", "seed");
  }
  return {
    input,
    voice: $("voices").value || typed("voice") || model.fields.voice || undefined,
    instructions: typed("instructions"),
    seed: seed || undefined,  // As text, since JavaScript's numbers would round a large one.
    temperature: numberIn("temperature", 0, 2),
    speed: numberIn("speed", 0.25, 4),
    pitch: numberIn("pitch", -12, 12),
    volume: numberIn("volume", 0, 4),
  };
}

/** Text that no take has, and that the page must therefore not write over. */
const hasDraft = () => Boolean($("text").value.trim()) && !takes.some(take => take.request.input === $("text").value);

/** Puts into the form all of a take that the server can do again, and says what it cannot. */
async function useSettings(take) {
  await refresh();
  const {input, voice, speed, ...others} = take.request, differences = [], keepsText = hasDraft();
  if (!keepsText) $("text").value = input;
  const voices = [...$("voices").options].map(option => option.value);
  if (voices.includes(voice)) $("voices").value = voice;
  else if (isShown("voice")) $("voice").value = voice ?? "";
  else if (voice) differences.push(`no longer has the voice ${voice}`);
  for (const id of Object.keys(others).filter(isShown)) $(id).value = others[id] ?? "";
  $("speed").value = rounded(speed * take.model.speed / model.speed);
  if (identity(take.model) !== identity(model)) {
    differences.unshift(`now serves ${modelLabel(model)} in place of ${modelLabel(take.model)}`);
  }
  const text = keepsText ? " Your own text is kept. For the take's, empty the box and press again." : "";
  if (differences.length) {
    throw new Fault(`Take ${take.number} cannot be made again, as the server ${differences.join(", and ")}. `
      + `The form has its other settings.${text}`);
  }
  say(`The form now has ${keepsText ? "" : "the text and "}the settings of take ${take.number}.${text}`);
}

// Sound

let live = null;

function silence(except) {
  live?.close();
  live = null;
  for (const player of document.querySelectorAll("audio")) if (player !== except) player.pause();
  showStop();
}

function showStop() {
  const playing = [...document.querySelectorAll("audio")].some(player => !player.paused);
  $("stop").setAttribute("aria-disabled", !(current || asking || live || playing));
}

// Takes

/** The request whose take is arriving, and one that the server has not yet accepted. */
let current = null, asking = null;
/** Each has `number`, `request` and `model`; and once it is whole, `file`, `seconds` and `flaw`. */
const takes = [], items = new Map();

const rounded = number => Number(number.toPrecision(4));
const identity = ({name, source}) => JSON.stringify([name, source]);

/** A model's name and step, after as many of its folders as tell it from the page's other models. */
function modelLabel({name, source}) {
  const folders = source?.parents ?? [], tail = (parts, depth) => String(depth ? parts.slice(-depth) : []);
  const others = [model, ...takes.map(take => take.model)]
    .filter(other => other?.name === name).map(other => other.source?.parents ?? [])
    .filter(parts => String(parts) !== String(folders));
  let depth = 0;
  while (depth < folders.length && others.some(parts => tail(parts, depth) === tail(folders, depth))) depth += 1;
  return [...folders.slice(folders.length - depth), name].join("/") + (source?.step ? ` step ${source.step}` : "");
}

/** All are labelled again, as a new model may have the name of an earlier one. */
function labelTakes() {
  for (const take of takes) {
    const part = selector => items.get(take).querySelector(selector), {number, request, flaw} = take;
    const label = modelLabel(take.model), speed = rounded(request.speed * take.model.speed);
    const title = [`Take ${number}`, request.voice].filter(Boolean).join(" · ");
    const {seed, temperature, pitch, volume} = request;
    const settings = Object.entries({seed, temperature, pitch, volume, speed})
      .filter(([id]) => id in take.model.fields).map(entry => entry.join(" "));
    part(".title").textContent = title + (take.file ? ` · ${take.seconds.toFixed(1)} s` : "");
    part(".fault").textContent = flaw ? `(${flaw})` : "";
    part(".settings").textContent = [label, ...settings, request.instructions].filter(Boolean).join(" · ");
    part("audio").setAttribute("aria-label", title);
    const pace = speed !== 1 && `speed${speed}`;
    part("a").download = fileName([label, request.voice, `take${number}`, `seed${seed}`, pace, flaw]);
  }
}

function addTake(take) {
  const item = $("take").content.firstElementChild.cloneNode(true);
  item.querySelector(".words").textContent = take.request.input;
  takes.push(take);
  items.set(take, item);
  $("takes").prepend(item);
}

function removeTake(take) {
  const item = items.get(take), player = item.querySelector("audio");
  player.pause();
  URL.revokeObjectURL(player.src);
  item.remove();
  items.delete(take);
  takes.splice(takes.indexOf(take), 1);
  showStop();
}

/** Gives a whole take its controls. Returns its player. */
function showControls(take) {
  const part = selector => items.get(take).querySelector(selector), player = part("audio");
  player.src = part("a").href = URL.createObjectURL(take.file);
  for (const control of ["a", ".use", ".remove"].map(part)) {
    control.setAttribute("aria-label", `${control.textContent}: Take ${take.number}`);
  }
  player.onplay = () => silence(player);
  player.onpause = showStop;
  part(".use").onclick = () => useSettings(take).catch(showFault);
  part(".remove").onclick = async () => {
    removeTake(take);
    await stored(store => store.delete(take.id));
    say(`Take ${take.number} is removed.`);
  };
  part(".controls").hidden = false;
  return player;
}

const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("vocable");
  opening.onupgradeneeded = () => opening.result.createObjectStore("takes", {keyPath: "id"});
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/** The result of one request to the browser's store of takes. If that is closed or full, the page says so. */
async function stored(request) {
  try {
    const transaction = (await database).transaction("takes", "readwrite");
    const asked = request(transaction.objectStore("takes"));
    await new Promise((resolve, reject) => Object.assign(transaction, {oncomplete: resolve, onabort: reject}));
    return asked.result;
  } catch {
    $("keeping").textContent = "This browser cannot keep the takes, so a reload loses them. Download those that you want.";
    $("keeping").classList.add("fault");
    return null;
  }
}

const restored = stored(store => store.getAll()).then(saved => {
  for (const take of saved ?? []) {
    addTake(take);
    showControls(take);
  }
  labelTakes();
});

/** A take's own player goes on from where its early sound has got to, so that the controls show what is heard. */
function handOver(early, player) {
  const play = () => {
    if (live !== early) return;
    if (early.context) player.currentTime = early.position;
    // A browser may want a click on the player. The early sound then plays to its end.
    player.play().catch(() => { if (live === early && !early.sources) silence(); });
  };
  early.onDrained = () => { if (live === early) silence(); };
  if (!early.context) early.close();
  player.addEventListener("canplay", play, {once: true});
}

/** What is playing goes on until the server has accepted the new request. */
async function speak(own) {
  const {signal} = own, [gone] = await Promise.all([refresh(signal), restored]);
  if (gone) throw voiceFault(gone);
  const request = readForm(), body = JSON.stringify({...request, response_format: "wav"}), speaker = model;
  const response = await call("speech", {method: "POST", body, signal});
  current?.abort();
  current = own;
  asking = null;
  const number = Math.max(0, ...takes.map(take => take.number)) + 1;
  const take = {id: [Date.now(), number], number, model: speaker, request};
  request.seed = response.headers.get("X-Seed");
  addTake(take);
  labelTakes();
  const recording = new Recording(), early = new LivePlayer(recording);
  silence();
  live = early;
  say("Speaking…");

  const whole = await receive(response, recording, early), heard = recording.samples.some(Boolean);
  if (heard) {
    take.file = recording.file();
    take.seconds = recording.samples.length / recording.rate;
    take.flaw = whole ? "" : signal.aborted ? "stopped" : "unfinished";
    labelTakes();
    const player = showControls(take);
    if (live === early) handOver(early, player);
    await stored(store => store.put(take));
  } else {
    removeTake(take);
    if (live === early) silence();
  }
  if (signal.aborted) return;
  if (!whole) throw new Fault(await fetch("health").then(answer => answer.ok, () => false) ? UNFINISHED : UNREACHABLE);
  if (!heard) throw new Fault("The take was silent. Give the text some words, or try another seed.");
  if (!asking && !$("status").classList.contains("fault")) say(`Take ${number} is ready.`);
}

function stop() {
  if (current || asking) say("Stopped.");
  current?.abort();
  asking?.abort();
  current = asking = null;
  silence();
}

function showFault(error) {
  say(error instanceof Fault ? error.message : `Something went wrong in this page: ${error.message}`, true);
  refreshFault = error.field === "key" || error.message === UNREACHABLE ? error : null;
  if (error.field) $(error.field).focus();
}

$("form").onsubmit = async event => {
  event.preventDefault();
  asking?.abort();
  const own = asking = new AbortController();
  showStop();
  say("Waiting for the model…");
  try {
    await speak(own);
  } catch (error) {
    if (!own.signal.aborted) showFault(error);
  } finally {
    if (current === own) current = null;
    if (asking === own) asking = null;
    showStop();
  }
};
$("stop").onclick = stop;
$("key").onchange = window.onfocus = refreshQuietly;
document.onkeydown = event => {
  if (event.isComposing) return;
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("form").requestSubmit();
  }
};
refreshQuietly();
