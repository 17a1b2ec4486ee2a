// Shows the turns of a chat.

import { branch, versionsOf } from "./chat.js";
import { byId, picture, submitOnEnter, updateChildren } from "./dom.js";
import { copy } from "./export.js";
import { markdown } from "./markdown.js";

const UNFINISHED = "Unfinished: the page was closed, or another tab is still writing this.";

const pane = byId("chat");
const views = new WeakMap(); // by turn
let isFollowing = true;
let lastTop = 0;

class TurnView {
  root = byId("turn").content.firstElementChild.cloneNode(true);
  #answer = "";

  constructor(turn, actions) {
    this.turn = turn;
    this.part(".bubble").append(...turn.images.map(picture), turn.question);
    const onClick = (selector, listener) => this.part(selector).addEventListener("click", listener);
    onClick(".question .copy", ({ target }) => copy(turn.question, target));
    onClick(".reply .copy", ({ target }) => copy(turn.answer, target));
    onClick(".answer", ({ target }) => {
      if (target.matches(".code button")) copy(target.closest(".code").lastChild.textContent, target);
    });
    onClick(".regenerate", () => actions.ask(turn));
    onClick(".previous", () => actions.step(turn, -1));
    onClick(".next", () => actions.step(turn, 1));
    onClick(".edit", () => this.#setEditing(true));
    onClick(".cancel", () => this.#setEditing(false));
    submitOnEnter(this.part("textarea"));
    this.part(".editor").addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.#setEditing(false);
    });
    this.part(".editor").addEventListener("submit", (event) => {
      event.preventDefault();
      const question = this.part("textarea").value;
      if (this.part(".editor .primary").disabled || !(question.trim() || turn.images.length)) return;
      this.#setEditing(false);
      actions.ask({ ...turn, question });
    });
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  #setEditing(isEditing) {
    this.part(".question").hidden = isEditing;
    this.part(".editor").hidden = !isEditing;
    this.part("textarea").value = this.turn.question;
    this.part(isEditing ? "textarea" : ".edit").focus();
  }

  // `reply` is given while this turn's reply is in progress.
  drawReply(reply) {
    const { answer, reasoning, status, hasFailed } = this.turn;
    this.part("details").hidden = !reasoning;
    updateChildren(this.part(".reasoning"), [new Text(reasoning)]);
    if (answer !== this.#answer) updateChildren(this.part(".answer"), markdown(answer));
    this.#answer = answer;
    const bar = this.part("progress");
    bar.hidden = !reply || Boolean(answer || reasoning);
    if (reply?.progress) Object.assign(bar, { max: reply.progress.total, value: reply.progress.done });
    this.part(".status").textContent = reply?.status ?? (status || UNFINISHED);
    this.part(".status").classList.toggle("failed", Boolean(hasFailed));
    this.part(".reply").ariaBusy = Boolean(reply);
    this.part(".reply > .actions").hidden = Boolean(reply);
    this.part(".reply .copy").hidden = !answer;
  }

  drawActions(versions, isBusy) {
    const index = versions.indexOf(this.turn);
    this.part(".versions").hidden = versions.length < 2;
    this.part(".version").textContent = `${index + 1} of ${versions.length}`;
    this.part(".previous").disabled = isBusy || index === 0;
    this.part(".next").disabled = isBusy || index === versions.length - 1;
    for (const selector of [".edit", ".regenerate", ".editor .primary"]) {
      this.part(selector).disabled = isBusy;
    }
  }
}

export const isEditing = () => Boolean(pane.querySelector(".editor:not([hidden])"));

export function scrollToEnd() {
  isFollowing = true;
  pane.scrollTop = pane.scrollHeight;
  lastTop = pane.scrollTop;
}

// Follows the end of the conversation, unless the user has scrolled away from it.
function follow() {
  if (isFollowing) scrollToEnd();
}

pane.addEventListener("scroll", () => {
  if (pane.scrollHeight - pane.scrollTop - pane.clientHeight < 4) isFollowing = true;
  else if (pane.scrollTop < lastTop) isFollowing = false;
  lastTop = pane.scrollTop;
});
pane.addEventListener("load", follow, { capture: true }); // a picture has no height until then
new ResizeObserver(follow).observe(pane);

export function showReply(reply) {
  views.get(reply.turn).drawReply(reply);
  follow();
}

export function showConversation(chat, reply, actions) {
  const turns = branch(chat);
  for (const [index, turn] of turns.entries()) {
    if (!views.has(turn)) views.set(turn, new TurnView(turn, actions));
    const view = views.get(turn);
    view.drawReply(reply?.turn === turn ? reply : undefined);
    view.drawActions(versionsOf(chat, turn), Boolean(reply));
    if (pane.children[index] !== view.root) pane.insertBefore(view.root, pane.children[index] ?? null);
  }
  while (pane.children.length > turns.length) pane.lastChild.remove();
  follow();
}

export function focusVersions(turn, step) {
  const [ahead, back] = step < 0 ? [".previous", ".next"] : [".next", ".previous"];
  const view = views.get(turn);
  view.part(view.part(ahead).disabled ? back : ahead).focus();
}
