// Messages to the user that are not part of a chat.

import { byId, element } from "./dom.js";

const notices = new Map(); // by topic

export function withdraw(topic) {
  notices.get(topic)?.remove();
  notices.delete(topic);
}

// A notice stays until it is dismissed, withdrawn, or replaced by another on its topic.
export function notify(topic, text, actions = {}) {
  if (notices.get(topic)?.firstChild.textContent === text) return;
  withdraw(topic);
  const buttons = Object.entries({ ...actions, Dismiss: () => withdraw(topic) }).map(([label, onclick]) =>
    element("button", [label], { onclick }),
  );
  notices.set(topic, element("div", [element("p", [text]), ...buttons]));
  byId("notices").append(notices.get(topic));
}

// Only a screen reader shows this.
export function announce(text) {
  byId("announcer").replaceChildren(text);
}
