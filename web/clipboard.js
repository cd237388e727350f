import { iconButton } from "./dom.js";
import { announce, warn } from "./notices.js";

export function copyButton(label, text) {
  return iconButton("copy", label, async ({ currentTarget: source }) => {
    if (!(await copy(text))) return warn("The browser did not allow copying. Select the text and copy it by hand.");
    announce("Copied");
    source.dataset.copied = "";
    setTimeout(() => delete source.dataset.copied, 1500);
  });
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyBySelection(text);
  }
}

// Plain http on a LAN address has no navigator.clipboard.
function copyBySelection(text) {
  const focused = document.activeElement;
  const field = document.createElement("textarea");
  Object.assign(field, { value: text, readOnly: true, className: "unseen" });
  document.body.append(field);
  field.select();
  const isCopied = document.execCommand("copy");
  field.remove();
  focused?.focus({ preventScroll: true });
  return isCopied;
}
