import { byId } from "./dom.js";
import { prefer, preferences } from "./preferences.js";

let answer = null; // shared by all requests that were refused meanwhile

// Resolves to whether a key was given.
export function askForKey() {
  answer ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    const field = byId("key");
    byId("key-refused").hidden = preferences.key === "";
    byId("key-cancel").onclick = () => dialog.close();
    dialog.returnValue = field.value = "";
    dialog.onclose = () => {
      const isGiven = dialog.returnValue === "given";
      if (isGiven) prefer({ key: field.value.trim() });
      field.value = "";
      answer = null;
      resolve(isGiven);
    };
    dialog.showModal();
  });
  return answer;
}
