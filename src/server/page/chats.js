// Saves and loads chats, keeps tabs in step, and tells the user whenever that goes wrong.

import { checkChat } from "./chat.js";
import * as database from "./database.js";
import { download } from "./export.js";
import { notify, withdraw } from "./notices.js";

const otherTabs = new BroadcastChannel("sluice-chats");
const unsaved = new Map(); // each chat that has changes which are not stored, and how many
const deleted = new WeakSet();
let writes = Promise.resolve();
let savedListener = () => {};

export const unsavedChats = () => [...unsaved.keys()];

// After each attempt to save, the listener gets the chat and the id that it had before.
export function onSaved(listener) {
  savedListener = listener;
}

export function onChangeElsewhere(listener) {
  otherTabs.addEventListener("message", (event) => listener(event.data));
}

const reasonOf = (error) =>
  error.name === "QuotaExceededError" ? "the browser's storage is full" : error.message.replace(/\.$/, "");

async function write(chat) {
  const { id } = chat;
  const changes = unsaved.get(chat);
  if (!changes) return;
  try {
    await database.write(chat);
  } catch (error) {
    const text = `“${chat.title}” is not saved, and a reload would lose its changes: ${reasonOf(error)}.`;
    notify(chat, text, { "Try again": () => save(chat), Download: () => download(chat) });
    return;
  }
  if (unsaved.get(chat) === changes) unsaved.delete(chat);
  withdraw(chat);
  otherTabs.postMessage(chat.id);
  if (chat.id !== id) {
    notify(id, `Another tab changed or deleted “${chat.title}”. This tab's version is now a separate chat.`);
  }
}

// Writes take turns, since each needs the revision that the one before it stored.
export async function save(chat) {
  if (deleted.has(chat)) return;
  unsaved.set(chat, (unsaved.get(chat) ?? 0) + 1);
  writes = writes.then(async () => {
    const { id } = chat;
    await write(chat);
    savedListener(chat, id);
  });
  await writes;
}

// Returns null if there is no such chat, or it cannot be read. Such a record is left as it is.
export async function load(id) {
  let stored;
  try {
    stored = await database.read(id);
    if (stored) checkChat(stored);
    return stored ?? null;
  } catch (error) {
    const actions = stored && { Download: () => download(stored) };
    notify(id, `A saved chat cannot be opened: ${reasonOf(error)}. It has been left as it is.`, actions);
    return null;
  }
}

// Returns a map from id to title, with the newest chat first.
export async function titles() {
  const stored = await database.titles().catch((error) => {
    notify("storage", `Saved chats cannot be read: ${reasonOf(error)}.`);
    return [];
  });
  const neverStored = unsavedChats().filter((chat) => !chat.revision);
  return new Map([...neverStored.map((chat) => [chat.id, chat.title]), ...stored]);
}

// `chat` is this tab's copy, if it has one. A reply that is still ending must not store it again.
export async function remove(id, chat) {
  if (chat) deleted.add(chat);
  unsaved.delete(chat);
  await writes;
  withdraw(chat);
  withdraw(id);
  try {
    await database.erase(id);
    otherTabs.postMessage(id);
  } catch (error) {
    notify(id, `The chat could not be deleted: ${reasonOf(error)}.`);
  }
}
