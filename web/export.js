// A chat as a file.

import { VERSION } from "./storage.js";

// An unreadable chat is exported exactly as it is stored.
export function exportJson({ record, slot }) {
  offer(record?.title, "json", record ? JSON.stringify({ version: VERSION, ...record }, null, 2) : slot.text);
}

export function exportMarkdown({ record: { title, system, messages } }) {
  const parts = [`# ${title}`, system && `## System\n\n${system}`];
  for (const { role, model, reasoning, content } of messages) {
    parts.push(`## ${role === "user" ? "You" : (model ?? "Reply")}`, reasoning?.trim().replace(/^/gm, "> "), content);
  }
  offer(title, "md", `${parts.filter(Boolean).join("\n\n")}\n`);
}

function offer(title = "", extension, text) {
  const name = title.match(/[\p{L}\p{M}\p{N}]+/gu)?.join("-") ?? "chat";
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = `${name}.${extension}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
