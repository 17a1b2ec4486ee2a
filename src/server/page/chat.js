// A chat as plain data, which is also how it is stored.
//
// A turn is a question with its reply. Turns form a tree: `parent` is the index of the turn before, or -1.
// Editing or regenerating adds a turn with the same parent, so no version is lost. `last` ends the branch
// that is shown.

const FORMAT = 1;
const LONGEST_TITLE = 80;

// Over plain HTTP, only localhost has `crypto.randomUUID`.
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export function newChat({ model = "", system = "", settings = {} } = {}) {
  const head = { format: FORMAT, id: newId(), revision: 0, updated: Date.now(), title: "New chat" };
  return { ...head, model, system, settings: { ...settings }, turns: [], last: -1 };
}

const isText = (value) => typeof value === "string";
const isIndexBelow = (value, end) => Number.isInteger(value) && value >= -1 && value < end;

function isTurn(turn, index) {
  if (!isIndexBelow(turn?.parent, index) || !Array.isArray(turn.images)) return false;
  return [turn.question, turn.answer, turn.reasoning, turn.status, ...turn.images].every(isText);
}

// Throws unless `chat`, which came from storage, is one that this page understands.
export function checkChat(chat) {
  if (chat.format > FORMAT) throw new Error("a newer version of Sluice saved it");
  const isWhole =
    chat.format === FORMAT &&
    Number.isInteger(chat.revision) &&
    [chat.title, chat.model, chat.system].every(isText) &&
    chat.settings instanceof Object &&
    Array.isArray(chat.turns) &&
    chat.turns.every(isTurn) &&
    isIndexBelow(chat.last, chat.turns.length);
  if (!isWhole) throw new Error("its data is damaged");
}

export function branch(chat, last = chat.last) {
  const turns = [];
  for (let turn = chat.turns[last]; turn; turn = chat.turns[turn.parent]) turns.push(turn);
  return turns.reverse();
}

export const versionsOf = (chat, turn) => chat.turns.filter((other) => other.parent === turn.parent);

// Shows the branch through `turn` that takes the newest version of each later turn.
export function showVersion(chat, turn) {
  let next = chat.turns.indexOf(turn);
  while (next >= 0) {
    chat.last = next;
    next = chat.turns.findLastIndex((other) => other.parent === chat.last);
  }
}

// A new question takes the place of one that got no answer, since many templates need the roles to alternate.
export function nextParent(chat) {
  const turn = chat.turns[chat.last];
  return turn && !turn.answer ? turn.parent : chat.last;
}

export function addTurn(chat, { parent, question, images }) {
  const turn = { parent, question, images, answer: "", reasoning: "", status: "", hasFailed: false };
  const start = question.trim().replace(/\s+/g, " ");
  if (parent < 0) chat.title = [...start].slice(0, LONGEST_TITLE).join("") || "A picture";
  chat.last = chat.turns.push(turn) - 1;
  return turn;
}

function userMessage({ question, images }) {
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: parts.length ? [...parts, { type: "text", text: question }] : question };
}

export function requestFor(chat, turn) {
  const system = chat.system.trim() ? [{ role: "system", content: chat.system }] : [];
  const earlier = branch(chat, turn.parent).flatMap((each) => [
    userMessage(each),
    { role: "assistant", content: each.answer, reasoning_content: each.reasoning },
  ]);
  const messages = [...system, ...earlier, userMessage(turn)];
  return { ...chat.settings, model: chat.model || undefined, messages };
}
