// Training: one button, how long it takes, samples on the way, and the voices side by side.

import {
  action, call, counted, fill, length, make, play, refresh, roughly, setText, speak, state, voiceName,
} from "./studio.js";

function renderReady() {
  const {seconds, least, doubtful, expect} = state.meter, latest = state.voices.at(-1);
  const isEnough = seconds >= least, isCurrent = Boolean(latest) && state.run.is_current;
  const pace = state.estimate.is_measured ? "on this computer" : "on an ordinary laptop";
  let title = latest ? "Train again, with your latest clips" : "Ready to train";
  let text = `You have ${length(seconds)} of speech. Training takes ${roughly(state.estimate.seconds)} ${pace}.`;
  if (isCurrent) {
    title = "Your voice is ready";
    text = `It learnt from ${length(seconds)} of speech. To make it better, record more and train again. This voice is kept.`;
  } else if (!isEnough) {
    title = "Record a little more first";
    text = `You have ${length(seconds)} of speech. A voice needs at least ${length(least)}, and a few minutes are much better.`;
  } else {
    text += ` Expect ${expect[0].toLowerCase()}${expect.slice(1)}`;
  }
  setText($("ready-title"), title);
  setText($("ready-text"), text);
  $("ready-doubts").hidden = !doubtful || !isEnough;
  setText($("ready-doubts").firstElementChild, `${counted(doubtful, "clip")} may have a problem.`);
  $("to-use").hidden = !isCurrent;
  $("to-record").hidden = isEnough && !isCurrent;
  $("to-record").classList.toggle("primary", !isCurrent);
  $("start-training").hidden = !isEnough || isCurrent;
  setText($("start-training"), latest ? "Train again" : "Train my voice");
}

function renderTraining() {
  const {step, steps, step_seconds: stepSeconds, is_current: isCurrent} = state.run, job = state.jobs.train;
  const isRunning = job.state === "running", hasFailed = job.state === "failed";
  const left = stepSeconds && roughly((steps - step) * stepSeconds);
  const title = step === null ? "Getting ready" : step < steps ? "Learning your voice" : "Finishing";
  const running = `${left ? `${left[0].toUpperCase()}${left.slice(1)} left.` : "Measuring how long it will take."} `
    + "You can close this page, and training goes on. If the studio is stopped, it carries on at the next start.";
  setText($("training-title"), isRunning ? title : hasFailed ? "Training did not finish" : "Training is paused");
  setText($("training-text"), isRunning ? running : hasFailed ? `Your recordings are safe. ${job.message}` : "What it has learnt so far is saved.");
  $("training-text").className = hasFailed ? "notice bad" : "";
  if (isRunning && step === null) $("training-progress").removeAttribute("value");
  else $("training-progress").value = step && steps ? step / steps : 0;
  $("training-progress").hidden = hasFailed;
  $("training-details").hidden = !job.details;
  setText($("training-details").lastElementChild, job.details ?? "");
  $("pause").hidden = !isRunning;
  $("continue").hidden = isRunning;
  setText($("continue"), hasFailed ? "Try again" : "Continue training");
  $("restart").hidden = isRunning || step === null || (isCurrent && !hasFailed);
}

function sampleButton([number, step, steps]) {
  const name = !step ? "At the start" : step >= steps ? "Finished" : `${Math.round(100 * step / steps)}%`;
  const button = make("button", {className: "play", textContent: name, ariaLabel: `Listen: ${name}`});
  button.onclick = () => play(`voices/${number}/samples/${step}`, button);
  return button;
}

function compareButton(voice) {
  const button = make("button", {className: "play", textContent: voiceName(voice)});
  button.onclick = () => speak(voice.number, $("compared").value, button);
  return button;
}

export function render() {
  const {run, voices} = state, isUnderWay = Boolean(run) && !run.is_finished;
  $("ready").hidden = isUnderWay;
  $("training").hidden = !isUnderWay;
  if (isUnderWay) renderTraining();
  else renderReady();
  $("samples-card").hidden = !run?.samples.length;
  fill($("samples"), run?.samples.map(step => [run.number, step, run.steps]) ?? [], sampleButton);
  if ($("compare").hidden && voices.length > 1) $("compared").value ||= run.sentence;
  $("compare").hidden = voices.length < 2;
  fill($("compared-voices"), voices, compareButton);
}

const thenShow = (route, body, focused) => action(async () => {
  await call(route, body);
  await refresh();
  $(focused).focus();
});

$("start-training").onclick = $("continue").onclick = thenShow("train", {}, "pause");
$("restart").onclick = thenShow("train", {fresh: true}, "pause");
$("pause").onclick = thenShow("jobs/train/cancel", {}, "continue");
