// Asks for /status every second while the device view can be seen, and never otherwise.

import { ApiError, get } from "./api.js";
import { devicesView } from "./devices_view.js";
import { button, byId, h, patch } from "./dom.js";
import { server } from "./models.js";
import { isPanelOpen } from "./panels.js";
import { addView } from "./redraw.js";

const POLL_MS = 1000;
let poller = null; // an AbortController

function draw(error) {
  const retry = error?.status === 401 && button("Enter the key", () => poll(poller.signal));
  const failure = error && h("div", { class: "failure", role: "alert" }, h("p", {}, error.message), retry);
  patch(byId("device-view"), failure ?? (server.status && devicesView(server.status)));
}

async function poll(signal) {
  while (!signal.aborted) {
    try {
      server.status = await get("/status", signal);
      draw();
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof ApiError)) throw error;
      draw(error);
      // Asking again would only bring back the dialog that the user has just closed.
      if (error.status === 401) return;
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

function followVisibility() {
  const isVisible = isPanelOpen("devices") && !document.hidden;
  if (isVisible === (poller !== null)) return;
  poller?.abort();
  poller = isVisible ? new AbortController() : null;
  if (!isVisible) return;
  draw();
  poll(poller.signal);
}

export function startDevicesPanel() {
  addView(followVisibility);
  document.addEventListener("visibilitychange", followVisibility);
}
