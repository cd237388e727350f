import { button, h } from "./dom.js";
import { duration, joined, percent, size } from "./format.js";
import { download, downloads } from "./models.js";

// A model that can be downloaded, with its progress or failure if it has been asked for.
export function downloadRow({ name, bytes }, note) {
  const progress = downloads.get(name);
  const isRunning = progress !== undefined && !progress.error;
  const action = isRunning
    ? button("Cancel", progress.cancel, { "aria-label": `Cancel the download of ${name}` })
    : button("Download", () => download(name), { "aria-label": `Download ${name}` });
  const detail = isRunning ? progressText(progress) : joined(bytes && size(bytes), note);
  return h(
    "li",
    { key: name, class: "row" },
    h("span", { class: "label" }, h("span", { class: "name" }, name), h("span", { class: "hint" }, detail)),
    action,
    isRunning &&
      h("progress", {
        "aria-label": name,
        max: progress.total || null,
        value: progress.total ? progress.completed : null,
      }),
    progress?.error && h("p", { class: "problem", role: "alert" }, progress.error),
  );
}

function progressText({ completed, total, bytesPerSecond }) {
  if (total === 0) return "Starting…";
  if (completed >= total) return "Checking…";
  const pace =
    bytesPerSecond > 0 && `${size(bytesPerSecond)}/s · ${duration((total - completed) / bytesPerSecond)} left`;
  return joined(`${percent(completed, total)} of ${size(total)}`, pace);
}
