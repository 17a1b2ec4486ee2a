// The list of chats.

import { byId, element, updateChildren } from "./dom.js";

export function showChats(titles, currentId, onDelete) {
  const items = [...titles].map(([id, title]) => {
    const link = element("a", [title], { href: `#${id}`, title, ariaCurrent: id === currentId || null });
    const onclick = () => confirm(`Delete “${title}”?`) && onDelete(id);
    return element("li", [link, element("button", ["×"], { ariaLabel: `Delete ${title}`, onclick })]);
  });
  updateChildren(byId("chats"), items);
}

// On a narrow screen the list covers the chat, until a chat is chosen or the screen grows.
const close = () => byId("sidebar").togglePopover(false);
byId("sidebar").addEventListener("click", (event) => event.target.matches("a, #new-chat") && close());
matchMedia("(max-width: 50rem)").addEventListener("change", close);
