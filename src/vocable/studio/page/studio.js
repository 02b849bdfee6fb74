// What every screen uses: calls to the studio, its state, messages and sound. `$` and `Fault` are from speech.js.

const STOPPED = "The studio has stopped. Everything saved so far is safe. Start it again in the same way as before, "
  + "and this page will carry on by itself.";

class Unreachable extends Fault {}

/** Sends `body` as JSON, unless it is a file. Returns the response. */
export async function request(route, body, {method = body === undefined ? "GET" : "POST", signal} = {}) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const content = isJson ? {body: JSON.stringify(body), headers: {"Content-Type": "application/json"}} : {body};
  const response = await fetch(`api/${route}`, {method, signal, ...content}).catch(error => {
    throw signal?.aborted ? error : new Unreachable(STOPPED);
  });
  if (response.ok) return response;
  throw new Fault((await response.json().catch(() => null))?.error?.message ?? STOPPED);
}

export const call = async (...parts) => (await request(...parts)).json();

// State

/** As `api/state` last gave it, and the languages and limits of `api/choices`. */
export let state = null, choices = null;
export const changes = new EventTarget();
let asked = 0, shown = 0;

export async function refresh() {
  const number = ++asked;
  try {
    choices ??= await call("choices");
    const fresh = await call("state");
    if (number < shown) return;
    shown = number;
    state = fresh;
  } catch (error) {
    setText($("offline"), error.message);
    $("offline").hidden = false;
    return;
  }
  $("offline").hidden = true;
  changes.dispatchEvent(new Event("change"));
}

export const isStopped = () => !$("offline").hidden;

// The page

/** A screen reader says a live region again whenever it is written to. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const fromTemplate = id => $(id).content.firstElementChild.cloneNode(true);

/** Gives `parent` an element for each of `items`, unless it has those already: a new one would lose the focus. */
export function fill(parent, items, element) {
  const listed = JSON.stringify(items);
  if (parent.dataset.listed !== listed) parent.replaceChildren(...items.map(element));
  parent.dataset.listed = listed;
}

export async function showFault(error) {
  if (error.name === "AbortError") return;
  if (error instanceof Unreachable) {
    await refresh();
    if (isStopped()) return;
    error = new Fault("That did not reach the studio. Check that the disk has room, and try again.");
  }
  $("fault").hidden = false;
  $("fault-text").textContent = error instanceof Fault ? error.message : `Something went wrong: ${error.message}`;
}

export const hideFault = () => { $("fault").hidden = true; };

/** An event handler that shows why `work` failed, and does not run twice at once. */
export function action(work) {
  let isBusy = false;
  return async event => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    const pressed = event.submitter ?? event.target;
    pressed.classList.add("busy");
    hideFault();
    try {
      await work(event);
    } catch (error) {
      showFault(error);
    } finally {
      isBusy = false;
      pressed.classList.remove("busy");
    }
  };
}

export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function length(seconds) {
  const whole = Math.floor(seconds), minutes = Math.floor(whole / 60);
  if (!minutes) return counted(whole, "second");
  return minutes >= 10 || !(whole % 60) ? counted(minutes, "minute") : `${minutes} min ${whole % 60} s`;
}

export const roughly = seconds => seconds < 50 ? "less than a minute" : `about ${counted(Math.round(seconds / 60), "minute")}`;

// Sound. One thing is heard at a time.

let sounding = null;

export function silence() {
  sounding?.stop();
  sounding?.button?.classList.remove("playing");
  sounding = null;
}

/** Returns what to call when the sound has ended by itself. */
function sound(button, stop) {
  silence();
  const own = sounding = {button, stop};
  button?.classList.add("playing");
  return () => { if (sounding === own) silence(); };
}

/** Plays a file of the studio's, or stops it if `button` is playing it. */
export async function play(route, button) {
  if (sounding?.button === button) return silence();
  const player = new Audio(), asking = new AbortController();
  const ended = player.onended = sound(button, () => {
    asking.abort();
    player.pause();
    URL.revokeObjectURL(player.src);
  });
  try {
    player.src = URL.createObjectURL(await (await request(route, undefined, {signal: asking.signal})).blob());
    await player.play();
  } catch (error) {
    ended();
    showFault(error);
  }
}

/** Says `input` in a voice, as it arrives. Returns the speech as a file, unless it was stopped or failed. */
export async function speak(voice, input, button) {
  const recording = new Recording(), player = new LivePlayer(recording), asking = new AbortController();
  const ended = sound(button, () => {
    asking.abort();
    player.close();
  });
  hideFault();
  try {
    const response = await request(`voices/${voice}/speech`, {input, response_format: "wav"}, {signal: asking.signal});
    const isWhole = await receive(response, recording, player);
    if (asking.signal.aborted) return null;
    if (!isWhole) throw new Fault("The voice did not finish this text. Try again.");
    if (!recording.samples.some(Boolean)) throw new Fault("There is nothing to say in that text. Type some words.");
    player.onDrained = ended;
    player.schedule();
    return recording.file();
  } catch (error) {
    ended();
    showFault(error);
    return null;
  }
}

export const voiceName = ({number, seconds}) => `Voice ${number}, from ${length(seconds)}`;
