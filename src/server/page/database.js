// The chats in IndexedDB, which has room for pictures and has transactions that hold across tabs.

import { newId } from "./chat.js";

let connection = null;

function connect() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("sluice", 1);
    request.onupgradeneeded = () => {
      const store = request.result.createObjectStore("chats", { keyPath: "id" });
      store.createIndex("titles", ["updated", "title"]);
    };
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      request.result.onversionchange = request.result.onclose = () => {
        request.result.close();
        connection = null;
      };
      resolve(request.result);
    };
  });
}

// Returns what `work` returned, once all its requests are done. A full disk is found only then.
async function transact(mode, work) {
  connection ??= await connect();
  const transaction = connection.transaction("chats", mode);
  const result = work(transaction.objectStore("chats"));
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser refused"));
  });
  return result;
}

export const read = async (id) => (await transact("readonly", (store) => store.get(id))).result;
export const erase = (id) => transact("readwrite", (store) => store.delete(id));

// Lists the newest first. The index spares reading the pictures, but leaves out a record without a title.
export async function titles() {
  const found = new Map();
  const ids = await transact("readonly", (store) => {
    store.index("titles").openKeyCursor(null, "prev").onsuccess = ({ target: { result: cursor } }) => {
      if (cursor) found.set(cursor.primaryKey, String(cursor.key[1]));
      cursor?.continue();
    };
    return store.getAllKeys();
  });
  for (const id of ids.result) if (!found.has(id)) found.set(id, "Unreadable chat");
  return found;
}

// If another tab has changed or deleted the chat since this one read it, the chat takes a new id.
export async function write(chat) {
  const head = { id: chat.id, revision: chat.revision + 1, updated: Date.now() };
  await transact("readwrite", (store) => {
    store.get(chat.id).onsuccess = ({ target: { result: stored } }) => {
      const hasDiverged = (stored?.revision ?? 0) !== chat.revision;
      if (hasDiverged) head.id = newId();
      store.put({ ...chat, ...head });
    };
  });
  Object.assign(chat, head);
}
