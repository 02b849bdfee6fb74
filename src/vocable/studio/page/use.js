// Speaking with a voice, its phrases and its words, and taking it to other programs.

import {action, call, fill, make, refresh, showFault, silence, speak, state, voiceName} from "./studio.js";

let loaded = null;

const voice = () => $("voices").value;
const isRemoving = () => $("edit-phrases").ariaPressed === "true";

async function setPhrase(text, kept) {
  await call("phrases", {text, kept});
  await refresh();
}

function phraseButton([text, removes]) {
  const button = make("button", {textContent: text, dir: "auto", ariaLabel: removes ? `Remove: ${text}` : null});
  button.onclick = removes ? action(() => setPhrase(text, false).then(() => $("edit-phrases").focus())) : () => speak(voice(), text, button);
  return button;
}

function wordItem([written, spoken]) {
  const item = make("li", {className: "row"});
  const onclick = action(() => call("words", {written}).then(showWords));
  item.append(
    make("p", {textContent: `${written} is said as “${spoken}”`, dir: "auto"}),
    make("button", {type: "button", className: "link", textContent: "Remove", ariaLabel: `Remove: ${written}`, onclick}),
  );
  return item;
}

async function showWords() {
  fill($("words"), await call("words"), wordItem);
}

export function enter() {
  showWords().catch(showFault);
}

export function render() {
  const {voices, phrases} = state;
  $("no-voice").hidden = voices.length > 0;
  $("using").hidden = !voices.length;
  if (!voices.length) return;
  fill($("voices"), [...voices].reverse(), item => new Option(voiceName(item), item.number));
  $("voice-choice").hidden = voices.length < 2;
  if (loaded !== voice()) call(`voices/${loaded = voice()}/load`, {}).catch(showFault);
  for (const link of document.querySelectorAll("[data-target]")) {
    Object.assign(link, {href: `api/voices/${voice()}/downloads/${link.dataset.target}`, download: ""});
  }
  if (!phrases.length) $("edit-phrases").ariaPressed = "false";
  $("no-phrases").hidden = phrases.length > 0;
  $("phrases").hidden = $("edit-phrases").hidden = !phrases.length;
  $("phrases").classList.toggle("removing", isRemoving());
  $("edit-phrases").textContent = isRemoving() ? "Done" : "Remove some";
  fill($("phrases"), phrases.map(text => [text, isRemoving()]), phraseButton);
}

$("voices").onchange = render;
$("speak-form").onsubmit = async event => {
  event.preventDefault();
  const text = $("text").value, file = await speak(voice(), text);
  if (!file) return;
  URL.revokeObjectURL($("save-speech").href);
  Object.assign($("save-speech"), {href: URL.createObjectURL(file), download: fileName([state.name, text]), hidden: false});
};
$("text").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("speak-form").requestSubmit();
};
$("stop").onclick = silence;
$("keep-phrase").onclick = action(() => setPhrase($("text").value, true));
$("edit-phrases").onclick = () => {
  $("edit-phrases").ariaPressed = !isRemoving();
  render();
};
$("word-form").onsubmit = action(async () => {
  const written = $("written").value;
  await call("words", {written, spoken: $("spoken").value});
  await showWords();
  $("word-form").reset();
  await speak(voice(), written);
});
