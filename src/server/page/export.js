// Takes text out of the page, to the clipboard or to a file.

import { element } from "./dom.js";
import { announce, notify } from "./notices.js";

// Over plain HTTP, only localhost has `navigator.clipboard`, so a phone needs the older way.
async function writeClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", text);
  };
  document.addEventListener("copy", fill);
  const hasCopied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!hasCopied) throw new Error("the browser refused");
}

export async function copy(text, button) {
  try {
    await writeClipboard(text);
    button.textContent = "Copied";
    announce("Copied");
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch (error) {
    notify("copy", `Nothing was copied: ${error.message}`);
  }
}

export function download(chat) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(chat, null, 2)], { type: "application/json" }));
  element("a", [], { href, download: `sluice-chat-${chat.id}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
