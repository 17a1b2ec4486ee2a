// Connects the parts of the page, and knows which chat is shown.

import { addTurn, newChat, nextParent, showVersion, versionsOf } from "./chat.js";
import * as chats from "./chats.js";
import { giveBack, hasDraft, onSend, showComposer, takeBack } from "./composer.js";
import { focusVersions, isEditing, scrollToEnd, showConversation, showReply } from "./conversation.js";
import { byId, enterSends } from "./dom.js";
import { availableModel, canSee, readModels, showModels } from "./models.js";
import { watch } from "./monitor.js";
import { announce, notify } from "./notices.js";
import { Reply } from "./reply.js";
import { editSettings } from "./settings.js";
import { showChats } from "./sidebar.js";

const SAVE_EVERY_MS = 2000;

let chat = newChat();
const replies = new Map(); // by chat; a reply goes on while another chat is shown
let frame = 0;

const idInAddress = () => location.hash.slice(1);
const isKept = (each) => each.revision > 0 || chats.unsavedChats().includes(each);
// This tab's copy of such a chat is newer than the stored one.
const busyChats = () => [...replies.keys(), ...chats.unsavedChats()];

async function drawList() {
  showChats(await chats.titles(), chat.id, deleteChat);
}

function draw() {
  if (!chat.turns.length || !chat.model) chat.model = availableModel(chat.model);
  showModels(chat.model);
  showComposer({ isRunning: replies.has(chat), canSee: canSee(chat.model) });
  showConversation(chat, replies.get(chat), { ask, step });
  const hasSettings = Boolean(chat.system || Object.keys(chat.settings).length);
  byId("open-settings").classList.toggle("changed", hasSettings);
}

function drawReplySoon() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    if (replies.has(chat)) showReply(replies.get(chat));
  });
}

function updateAddress() {
  history.replaceState(null, "", isKept(chat) ? `#${chat.id}` : location.pathname);
}

function show(next) {
  chat = next;
  updateAddress();
  draw();
  scrollToEnd();
  drawList();
}

async function openFromAddress() {
  const id = idInAddress();
  const found = id && (busyChats().find((each) => each.id === id) ?? (await chats.load(id)));
  if (id && !found && !(await chats.titles()).has(id)) notify("missing", "This browser has no such chat.");
  if (id === idInAddress()) show(found || newChat(chat));
}

function change(fields) {
  Object.assign(chat, fields);
  draw();
  chats.save(chat);
}

async function refreshModels() {
  await readModels();
  draw();
}

async function ask(question) {
  const asked = chat;
  const turn = addTurn(asked, question);
  const reply = new Reply(asked, turn);
  replies.set(asked, reply);
  takeBack(turn);
  draw();
  scrollToEnd();
  if (document.activeElement === document.body) byId(enterSends ? "message" : "stop").focus();
  chats.save(asked);
  updateAddress();
  announce(reply.status);

  let savedLength = 0;
  const saving = setInterval(() => {
    const length = turn.answer.length + turn.reasoning.length;
    if (length > savedLength) chats.save(asked);
    savedLength = length;
  }, SAVE_EVERY_MS);
  await reply.run(drawReplySoon);
  clearInterval(saving);
  await chats.save(asked);
  replies.delete(asked);

  const isShown = asked === chat;
  if (isShown && versionsOf(asked, turn).every((version) => !version.answer)) giveBack(turn);
  draw();
  if (isShown) announce(`${byId("chat").querySelector(".turn:last-child .answer").innerText} ${turn.status}`);
  refreshModels().catch(() => {}); // the monitor reports a server that does not answer
}

function step(turn, distance) {
  const versions = versionsOf(chat, turn);
  const version = versions[versions.indexOf(turn) + distance];
  showVersion(chat, version);
  change({});
  focusVersions(version, distance);
}

async function deleteChat(id) {
  const held = [chat, ...busyChats()].find((each) => each.id === id);
  replies.get(held)?.stop();
  await chats.remove(id, held);
  if (held === chat) show(newChat(chat));
  else drawList();
  byId("new-chat").focus();
  for (const each of chats.unsavedChats()) chats.save(each); // there may be room for them now
}

async function followOtherTab(id) {
  drawList();
  const shown = chat;
  const canFollow = () => chat === shown && chat.id === id && !busyChats().includes(chat) && !isEditing();
  if (!canFollow()) return;
  const stored = await chats.load(id);
  if (stored?.revision > chat.revision && canFollow()) {
    Object.assign(chat, stored);
    draw();
  }
}

onSend((draft) => ask({ ...draft, parent: nextParent(chat) }));
byId("stop").addEventListener("click", () => replies.get(chat)?.stop());
byId("model").addEventListener("change", () => change({ model: byId("model").value }));
byId("open-settings").addEventListener("click", () => editSettings(chat, change));
byId("new-chat").addEventListener("click", () => {
  if (chat.turns.length) {
    history.pushState(null, "", location.pathname);
    show(newChat(chat));
  }
  byId("message").focus();
});
chats.onChangeElsewhere(followOtherTab);
chats.onSaved((saved, formerId) => {
  if (saved === chat && ["", formerId].includes(idInAddress())) updateAddress();
  drawList();
});
addEventListener("hashchange", openFromAddress);
addEventListener("beforeunload", (event) => {
  if (busyChats().length || hasDraft() || isEditing()) event.preventDefault();
});

// A new chat starts with the model and the settings of the newest one.
if (!idInAddress()) {
  const [newest] = (await chats.titles()).keys();
  const stored = newest && (await chats.load(newest));
  if (stored) chat = newChat(stored);
}
await openFromAddress();
byId("composer").inert = false;
if (enterSends) byId("message").focus();
watch(refreshModels);
