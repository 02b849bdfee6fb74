// Bringing recordings that were made elsewhere.

import {action, call, choices, counted, fill, length, make, refresh, request, setText, state} from "./studio.js";

const NAMES_SHOWN = 4;

let chosen = [];
/** While files are being copied: `done`, `total`, and the `stop` that ends it. */
let copying = null;

const endsWith = (file, suffixes) => suffixes.some(suffix => file.name.toLowerCase().endsWith(suffix));
const isAudio = file => endsWith(file, choices.audio_suffixes);
const sizeLimit = () => `${choices.max_upload_bytes / 1e9} GB`;

function outcome({state: stage, message, added, known, seconds, doubtful}) {
  if (stage === "failed") return `The recordings could not be added. ${message}`;
  return [
    added ? `Added ${counted(added, "clip")}, with ${length(seconds)} of speech.` : "No clips were added.",
    doubtful ? `${doubtful} of them ${doubtful === 1 ? "is" : "are"} worth a listen.` : "",
    known ? `The studio had ${counted(known, "clip")} of these already.` : "",
  ].join(" ");
}

export function render() {
  const job = state.jobs.bring, isBusy = Boolean(copying) || job.state === "running";
  const names = chosen.slice(0, NAMES_SHOWN).map(file => file.name), more = chosen.length - names.length;
  setText($("upload-limit"), sizeLimit());
  $("bring-form").hidden = isBusy;
  $("chosen").hidden = !chosen.length;
  setText($("chosen-names"), names.join(", ") + (more ? `, and ${more} more` : ""));

  $("bringing").hidden = !isBusy;
  setText($("bringing-title"), copying ? "Copying your files" : "Listening to your recordings");
  setText($("bringing-note"), copying ? "Keep this page open." : "This may take as long as they last. You can close this page meanwhile.");
  if (copying) $("bringing-progress").value = copying.done / copying.total;
  else $("bringing-progress").removeAttribute("value");

  $("brought").hidden = isBusy || job.state === "idle" || chosen.length > 0;
  if ($("brought").hidden) return;
  const notes = job.notes ?? [job.details].filter(Boolean), unlisted = job.more_notes ?? 0;
  setText($("brought-text"), outcome(job));
  $("brought-text").classList.toggle("warn", !job.added);
  $("brought-notes").hidden = !notes.length;
  const summary = job.notes ? `${counted(notes.length + unlisted, "note")} on what was found` : "Technical details";
  setText($("brought-notes").firstElementChild, summary);
  fill($("brought-notes").lastElementChild, unlisted ? [...notes, `And ${unlisted} more.`] : notes, textContent => make("li", {textContent}));
  $("to-review").hidden = !job.added;
  $("bring-again").hidden = job.state !== "failed";
}

/** Takes the files that can be used, and says why the others cannot. */
function choose(files) {
  const faults = [];
  for (const file of files.filter(({name}) => !name.startsWith("."))) {
    if (!isAudio(file) && !endsWith(file, choices.text_suffixes)) {
      faults.push(`${file.name} is neither a recording nor plain text. If it is the script, paste its words into the box.`);
    } else if (file.size > choices.max_upload_bytes) {
      faults.push(`${file.name} is over ${sizeLimit()}. Cut it into shorter recordings.`);
    } else if (!chosen.some(other => ["name", "size", "lastModified"].every(key => other[key] === file[key]))) {
      chosen.push(file);
    }
  }
  render();
  if (faults.length) throw new Fault(faults[0] + (faults[1] ? ` Other files left out: ${faults.length - 1}.` : ""));
}

async function filesIn(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader(), files = [];
  for (;;) {
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return files;
    for (const inner of entries) files.push(...await filesIn(inner));
  }
}

$("choose").onclick = () => $("files").click();
$("files").onchange = action(() => {
  const files = [...$("files").files];
  $("files").value = "";
  choose(files);
});
$("unchoose").onclick = () => {
  chosen = [];
  render();
  $("choose").focus();
};

// A file that is dropped anywhere is taken. The browser would otherwise leave the page to play it.
const hasFiles = event => event.dataTransfer.types.includes("Files");
const drop = action(async ({dataTransfer}) => {
  const entries = [...dataTransfer.items].map(item => item.webkitGetAsEntry()).filter(Boolean);
  const loose = [...dataTransfer.files];
  $("drop").classList.remove("over");
  if (!state?.name) return;
  location.hash = "bring";
  choose(entries.length ? (await Promise.all(entries.map(filesIn))).flat() : loose);
});
addEventListener("drop", event => { if (hasFiles(event)) drop(event); });
addEventListener("dragleave", () => $("drop").classList.remove("over"));
addEventListener("dragover", event => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  $("drop").classList.add("over");
});
addEventListener("beforeunload", event => { if (copying) event.preventDefault(); });

$("bring-form").onsubmit = action(async () => {
  if (!chosen.some(isAudio)) throw new Fault("Choose at least one recording first.");
  const script = $("script").value.trim(), files = script ? [...chosen, new File([script], "pasted script.txt")] : chosen;
  const {number} = await call("uploads", {}), stop = new AbortController();
  copying = {done: 0, total: files.reduce((total, file) => total + file.size, 1), stop};
  try {
    for (const file of files) {
      render();
      await request(`uploads/${number}?${new URLSearchParams({name: file.name})}`, file, {method: "PUT", signal: stop.signal});
      copying.done += file.size;
    }
  } catch (error) {
    await call(`uploads/${number}/discard`, {}).catch(() => null);
    throw error;
  } finally {
    copying = null;
    render();
  }
  await call(`uploads/${number}/bring`, {});
  chosen = [];
  $("script").value = "";
  await refresh();
});
$("stop-bringing").onclick = action(async () => {
  if (copying) return copying.stop.abort();
  await call("jobs/bring/cancel", {});
  await refresh();
});
$("bring-again").onclick = action(async () => {
  await call("jobs/bring/resume", {});
  await refresh();
});
