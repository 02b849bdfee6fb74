// Reading prompts: the microphone, the room, and one take after another.

import {Microphone} from "./microphone.js";
import {
  action, call, changes, choices, isStopped, play, refresh, setText, showFault, silence, state,
} from "./studio.js";

const ROOM_SECONDS = 3;
const ROOMS = {
  quiet: "The room is quiet. You are ready to read.",
  noisy: "The room is a little noisy. If you can, close the window and turn off fans, then check again.",
  muted: "No sound is coming from this microphone. Check that it is not muted, or choose another.",
};
const FIRST_HINT = "Press Record, read the sentence, and press Stop.";

let microphone = null, deviceId = null, isSetUp = false, limitTimer = null;
/** "ready", "recording" or "saving". */
let phase = "ready";
/** The last take, the clip that the next take replaces, and a take that is not on disk yet. */
let last = null, redone = null, unsaved = null;

const isShown = () => !$("record").hidden;
const isDoubted = () => Boolean(last?.doubts.length) && !last.reviewed;
const prompt = () => unsaved?.text ?? redone?.text ?? state.prompt;

function verdict() {
  if (unsaved) return phase === "saving" ? "Saving…" : "This take is not saved yet. Keep this page open, and it will not be lost.";
  if (phase === "recording") return "Press Stop when you have read it.";
  if (!last) return FIRST_HINT;
  return isDoubted() ? last.doubts.join(" ") : `Saved: “${last.text}”`;
}

export function render() {
  const isReading = isSetUp && Boolean(microphone || unsaved), isFree = phase === "ready" && !unsaved;
  $("setup").hidden = isReading;
  $("booth").hidden = !isReading;
  $("microphone-on").hidden = Boolean(microphone);
  $("microphone").hidden = !microphone;
  $("booth").classList.toggle("recording", phase === "recording");
  if (phase === "ready") setText($("prompt"), prompt() ?? "There is nothing to read yet. Paste a text of your own below.");
  if (isReading && !prompt()) $("own-text").open = true;
  $("prompt").lang = prompt() ? state.language : "";
  setText($("cue"), phase === "recording" ? "Recording" : redone ? "Read this once more" : "Read this");
  setText($("take"), phase === "recording" ? "Stop" : unsaved && phase === "ready" ? "Save again" : isDoubted() ? "Record again" : "Record");
  $("take").ariaDisabled = phase === "saving" || !prompt();
  $("skip").ariaDisabled = phase !== "ready" || !prompt();
  setText($("verdict"), verdict());
  $("last").classList.toggle("warn", unsaved ? phase === "ready" : isDoubted());
  $("last-actions").hidden = !last || !isFree;
  $("again").hidden = isDoubted();
  $("keep").hidden = !isDoubted() || last.left_out;
}

/** From the review: the next take is of this clip's text, and takes its place. */
export function recordAgain(clip) {
  redone = clip;
  last = null;
  location.hash = "record";
}

// The microphone

function closeMicrophone() {
  microphone?.close();
  microphone = null;
}

function showLevel(level) {
  for (const bar of document.querySelectorAll(".level i")) bar.style.transform = `scaleX(${level})`;
}

async function unplugged() {
  await leave();
  isSetUp = false;
  deviceId = null;
  render();
  showFault(new Fault("The microphone was disconnected. Plug it in again, and turn it on."));
}

async function openMicrophone() {
  closeMicrophone();
  try {
    const opened = await Microphone.open(deviceId, showLevel, unplugged);
    if (microphone || !isShown()) return opened.close();
    microphone = opened;
    const inputs = (await navigator.mediaDevices.enumerateDevices()).filter(device => device.kind === "audioinput");
    $("microphones").replaceChildren(...inputs.map(input => new Option(input.label || "Microphone", input.deviceId)));
    $("microphones").value = opened.deviceId;
  } catch (error) {
    deviceId = null;
    throw error;
  } finally {
    render();
  }
}

export function enter() {
  if (isSetUp) openMicrophone().then(() => $("take").focus(), showFault);
}

/** A take that is under way is saved, and the microphone is on only while this screen shows. */
export async function leave() {
  if (phase === "recording") await stopTake().catch(showFault);
  last = redone = null;
  closeMicrophone();
}

$("microphone-on").onclick = action(async () => {
  await openMicrophone();
  $(isSetUp ? "take" : "check-room").focus();
});
$("microphones").onchange = action(() => {
  deviceId = $("microphones").value;
  return openMicrophone();
});
$("check-room").onclick = action(async () => {
  const listening = microphone;
  $("room").className = "notice";
  $("room").textContent = "Listening. Please stay quiet…";
  $("start-reading").hidden = true;
  try {
    listening.start();
    await new Promise(resolve => setTimeout(resolve, 1000 * ROOM_SECONDS));
    const {room} = await call("room", await listening.stop());
    $("room").textContent = ROOMS[room];
    $("room").classList.toggle("warn", room !== "quiet");
    $("check-room").classList.toggle("primary", room === "muted");
    $("start-reading").classList.toggle("primary", room !== "muted");
  } catch (error) {
    $("room").textContent = "The room could not be checked. Try again.";
    throw error;
  } finally {
    $("start-reading").hidden = false;
  }
});
$("start-reading").onclick = () => {
  isSetUp = true;
  render();
  $("take").focus();
};
$("change-microphone").onclick = () => {
  if (phase !== "ready") return;
  isSetUp = false;
  render();
  $("microphones").focus();
};

// Takes

function startTake() {
  silence();
  microphone.start();
  phase = "recording";
  limitTimer = setTimeout(() => stopTake().catch(showFault), 1000 * (choices.max_take_seconds - 2));
  render();
}

async function stopTake() {
  clearTimeout(limitTimer);
  phase = "saving";
  unsaved = {text: $("prompt").textContent, replaces: redone?.key ?? ""};
  render();
  unsaved.file = await microphone.stop();
  await save();
}

/** The next prompt shows only once the studio has said that the take is on its disk. */
async function save() {
  const {file, text, replaces} = unsaved;
  phase = "saving";
  try {
    last = await call(`takes?${new URLSearchParams({text, replaces})}`, file);
    // A silent take replaces nothing, so the clip that it was to replace still waits.
    redone = !isDoubted() ? null : last.left_out ? redone ?? last : last;
    await refresh();
    unsaved = null;
  } catch (error) {
    await refresh();
    unsaved.isWaiting = isStopped();
    throw error;
  } finally {
    phase = "ready";
    render();
  }
}

changes.addEventListener("change", () => {
  if (unsaved?.isWaiting && phase === "ready") save().catch(showFault);
});
addEventListener("beforeunload", event => { if (unsaved || phase === "recording") event.preventDefault(); });

$("take").onclick = action(() => {
  if (phase === "recording") return stopTake();
  if (phase === "ready" && unsaved) return save();
  if (phase === "ready" && prompt()) startTake();
});
$("hear").onclick = () => play(`clips/${last.key}/audio`, $("hear"));
$("again").onclick = () => {
  redone = last;
  render();
  startTake();
  $("take").focus();
};
$("keep").onclick = action(async () => {
  last = await call(`clips/${last.key}`, {reviewed: true});
  redone = null;
  await refresh();
  $("take").focus();
});
$("skip").onclick = action(async () => {
  if (phase !== "ready" || !prompt()) return;
  if (unsaved && !confirm("This take is not saved. Throw it away?")) return;
  if (isDoubted()) await call(`clips/${last.key}`, {reviewed: true, left_out: true});
  else if (!redone && !unsaved) await call("prompts/skip", {text: prompt()});
  last = redone = unsaved = null;
  await refresh();
  $("take").focus();
});
$("own-text-form").onsubmit = action(async () => {
  $("own-text-status").textContent = (await call("prompts", {text: $("own-sentences").value})).message;
  $("own-sentences").value = "";
  await refresh();
});

addEventListener("keydown", event => {
  const id = {" ": "take", l: "hear", r: isDoubted() ? "take" : "again", k: "keep", s: "skip"}[event.key.toLowerCase()];
  const isTyping = event.target.closest("input, textarea, select");
  const isOwnSpace = id === "take" && event.target.closest("button, summary");
  if (!id || isTyping || isOwnSpace || event.ctrlKey || event.metaKey || event.altKey || !$(id).offsetParent) return;
  event.preventDefault();
  if (!event.repeat) $(id).click();
});
