// The list of clips, the doubtful ones first. It is fetched a page at a time, and a row stays put when it is changed.

import {recordAgain} from "./record.js";
import {action, call, counted, fromTemplate, make, play, refresh, setText, showFault, state} from "./studio.js";

const PAGE_CLIPS = 30;

let loads = 0, wasChecking = false;
/** Whether the user is at work in the list, so that it must not be put in a new order. */
let isInUse = false;

function facts(clip) {
  const standing = clip.is_replaced ? "Recorded again" : clip.left_out ? (clip.reviewed ? "Left out" : "Left out for now")
    : clip.original_text ? "Text corrected" : clip.reviewed && clip.doubts.length ? "Kept" : "";
  return [clip.duration && `${clip.duration.toFixed(1)} s`, standing].filter(Boolean).join(" · ");
}

function showClip(item, clip) {
  const part = selector => item.querySelector(selector), isDoubtful = clip.doubts.length > 0 && !clip.reviewed;
  const change = fields => action(async () => {
    showClip(item, await call(`clips/${clip.key}`, typeof fields === "function" ? fields() : fields));
    item.focus();
    await refresh();
  });
  const edit = isEditing => {
    part("form").hidden = !isEditing;
    part(".words").hidden = part(".actions").hidden = isEditing;
    part("textarea").value = clip.text;
  };
  const actions = {
    "Keep": isDoubtful && change({reviewed: true, left_out: false}),
    "Correct the text": (isDoubtful || !clip.left_out) && (() => { edit(true); part("textarea").focus(); }),
    "Record again": (isDoubtful || !clip.left_out) && (() => recordAgain(clip)),
    "Leave out": (isDoubtful || !clip.left_out) && change({reviewed: true, left_out: true}),
    "Put back": clip.left_out && !isDoubtful && change({reviewed: true, left_out: false}),
    "Undo": !clip.left_out && !isDoubtful && (clip.original_text || clip.doubts.length > 0)
      && change({reviewed: false, text: clip.original_text}),
  };
  edit(false);
  item.title = clip.file;
  item.classList.toggle("left-out", clip.left_out && !isDoubtful);
  part(".play").ariaLabel = `Listen: ${clip.text}`;
  part(".play").onclick = () => play(`clips/${clip.key}/audio`, part(".play"));
  part(".words").textContent = clip.text;
  part(".reasons").hidden = !isDoubtful;
  part(".reasons").textContent = clip.doubts.join(" ");
  part(".facts").textContent = facts(clip);
  part(".actions").replaceChildren(...Object.entries(actions).filter(([, onclick]) => onclick).map(
    ([name, onclick]) => make("button", {className: "link", textContent: name, ariaLabel: `${name}: ${clip.text}`, onclick}),
  ));
  part("form").onsubmit = change(() => ({reviewed: true, left_out: false, text: part("textarea").value}));
  part(".cancel").onclick = () => { edit(false); item.focus(); };
  // Putting a take back leaves out the one that replaced it, which is another row.
  if (clip.is_replaced) part(".actions").lastElementChild.onclick = action(async () => {
    await call(`clips/${clip.key}`, {reviewed: true, left_out: false});
    await Promise.all([load(false), refresh()]);
  });
  return item;
}

/** `isMore` adds a page. All that is shown is asked for again, as decisions have changed the order. */
async function load(isMore) {
  const number = ++loads, listed = new Set(isMore ? [...$("clips").children].map(item => item.dataset.key) : []);
  const query = new URLSearchParams({count: listed.size + PAGE_CLIPS, search: $("search").value});
  const {total, clips} = await call(`clips?${query}`);
  if (number !== loads) return;
  const items = clips.filter(clip => !listed.has(clip.key)).map(clip => {
    const item = showClip(fromTemplate("clip"), clip);
    item.dataset.key = clip.key;
    return item;
  });
  if (!isMore) {
    $("clips").replaceChildren();
    $("reorder").hidden = true;
  }
  $("clips").append(...items);
  $("more").hidden = $("clips").children.length >= total;
  if (isMore) items[0]?.focus();
}

export function enter() {
  isInUse = false;
  load(false).then(() => call("check", {})).then(refresh).catch(showFault);
}

function checkText({state: stage, message, notes, advice}) {
  if (stage === "running") return "Comparing the clips with each other, to find any that stand out…";
  if (stage === "failed") return `The clips could not be compared with each other. ${message}`;
  return [...notes ?? [], advice && `What would help most: ${advice}`].filter(Boolean).join(" ");
}

export function render() {
  const {clips, left_out: leftOut, doubtful} = state.meter, job = state.jobs.check;
  const found = doubtful ? `${counted(doubtful, "clip")} ${doubtful === 1 ? "is" : "are"} worth a listen.` : "Nothing needs your attention.";
  const amounts = `${counted(clips, "clip")} in use${leftOut ? `, and ${leftOut} left out` : ""}.`;
  setText($("review-summary"), clips + leftOut ? `${found} ${amounts}` : "There are no clips yet. Record some, or bring recordings.");
  setText($("checking"), checkText(job));
  $("search").hidden = clips + leftOut <= 10;
  if (wasChecking && job.state === "done") {
    if (isInUse) $("reorder").hidden = false;
    else load(false).catch(showFault);
  }
  wasChecking = job.state === "running";
}

$("clips").addEventListener("focusin", () => { isInUse = true; });
$("search").oninput = () => load(false).catch(showFault);
$("more").onclick = action(() => load(true));
$("reorder").onclick = action(() => load(false));
