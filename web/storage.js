// Versioned JSON records in localStorage, which all tabs share. docs/page.md gives the format.

export const VERSION = 1;

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
export const isText = (value) => typeof value === "string";
export const isNumbers = (value) => isObject(value) && Object.values(value).every(Number.isFinite);

// Plain http on a LAN address has no crypto.randomUUID.
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

// A browser that blocks storage throws at any use of it, which only `write` reports.
function orElse(fallback, use) {
  try {
    return use();
  } catch {
    return fallback;
  }
}

export const storedKeys = () => orElse([], () => Object.keys(localStorage));

// One key. It is written only if it still holds what this tab last saw there, and that was readable.
export class Slot {
  text = null; // as last read or written
  problem = null; // "newer" or "damaged"

  constructor(key, isSound) {
    this.key = key;
    this.isSound = isSound;
  }

  // Null if there is no record, or a problem.
  read() {
    this.text = orElse(null, () => localStorage.getItem(this.key));
    this.problem = null;
    if (this.text === null) return null;
    const record = orElse(null, () => JSON.parse(this.text));
    if (record?.version === VERSION && this.isSound(record)) return record;
    this.problem = record?.version > VERSION ? "newer" : "damaged";
    return null;
  }

  // Returns "saved", "changed" (by another tab), "unreadable", "full" or "blocked".
  write(record) {
    if (this.problem) return "unreadable";
    try {
      if (localStorage.getItem(this.key) !== this.text) return "changed";
      const text = JSON.stringify({ version: VERSION, ...record });
      localStorage.setItem(this.key, text);
      this.text = text;
      return "saved";
    } catch (error) {
      return error.name === "QuotaExceededError" ? "full" : "blocked";
    }
  }

  // Returns a function that puts the text back, and says whether it could.
  remove() {
    const { key, text } = this;
    orElse(null, () => localStorage.removeItem(key));
    return () =>
      orElse(false, () => {
        if (localStorage.getItem(key) === null) localStorage.setItem(key, text);
        return true;
      });
  }
}
