// The next message: its text and its pictures.

import { byId, element, enterSends, picture, submitOnEnter } from "./dom.js";

const BLIND = "This model cannot see pictures.";

let attached = []; // data URLs
let seesImages = false;

export const hasDraft = () => Boolean(byId("message").value.trim() || attached.length);

export function showComposer({ isRunning, canSee }) {
  const hadFocus = document.activeElement === byId(isRunning ? "send" : "stop");
  seesImages = canSee;
  byId("attach").hidden = !canSee;
  byId("send").hidden = isRunning;
  byId("stop").hidden = !isRunning;
  if (hadFocus) byId(isRunning ? "stop" : "send").focus();
}

function showAttached(urls, complaints = []) {
  attached = urls;
  const pictures = urls.map((url, index) => {
    const onclick = () => showAttached(attached.toSpliced(index, 1));
    const label = "Remove this picture";
    return element("button", [picture(url)], { title: label, ariaLabel: label, onclick });
  });
  const alerts = complaints.map((text) => element("span", [text], { role: "alert" }));
  byId("attached").replaceChildren(...[...pictures, ...alerts].map((each) => element("li", [each])));
}

// Puts back a question that got no answer, unless the user has begun another.
export function giveBack({ question, images }) {
  if (hasDraft()) return;
  byId("message").value = question;
  showAttached(images);
}

// Clears the draft if it is the question of this turn.
export function takeBack({ question, images }) {
  if (byId("message").value !== question || attached.join() !== images.join()) return;
  byId("message").value = "";
  showAttached([]);
}

export function onSend(send) {
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (byId("send").hidden || !hasDraft()) return;
    if (attached.length && !seesImages) showAttached(attached, [`${BLIND} Remove them, or choose another.`]);
    else send({ question: byId("message").value, images: attached });
  });
}

async function dataUrl(file) {
  if (!seesImages) throw new Error(BLIND);
  if (!/^image\/(png|jpeg|webp|gif)$/.test(file.type)) {
    throw new Error(`${file.name} is not a PNG, JPEG, WebP or GIF picture.`);
  }
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("loadend", () => (reader.error ? reject(reader.error) : resolve(reader.result)));
    reader.readAsDataURL(file);
  });
}

async function attach(event, files) {
  if (!files.length) return;
  event.preventDefault();
  const results = await Promise.allSettled([...files].map(dataUrl));
  const complaints = new Set(results.flatMap(({ reason }) => reason?.message ?? []));
  showAttached([...attached, ...results.flatMap(({ value }) => value ?? [])], [...complaints]);
}

document.addEventListener("paste", (event) => {
  // Office programs offer copied text as a picture too, and the text is what is meant.
  if (!event.clipboardData.types.includes("text/rtf")) attach(event, event.clipboardData.files);
});
document.addEventListener("drop", (event) => attach(event, event.dataTransfer.files));
document.addEventListener("dragover", (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
});
byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", async (event) => {
  await attach(event, byId("files").files);
  byId("files").value = "";
});
submitOnEnter(byId("message"));
if (enterSends) byId("message").placeholder = "Enter sends. Shift+Enter starts a new line.";
