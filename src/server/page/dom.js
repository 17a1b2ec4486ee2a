// Small helpers for making elements and writing numbers.

export const byId = (id) => document.getElementById(id);
export const count = (number) => Math.round(number).toLocaleString("en");

// A child that is a string becomes text, and is never parsed as HTML.
export function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

export const picture = (url) => element("img", [], { src: url, alt: "A picture" });

// Keeps the children that are already right, and with them the user's selection and focus.
export function updateChildren(parent, children) {
  for (const [index, child] of children.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  }
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// A touch keyboard has no Shift+Enter, so its Enter starts a new line.
export const enterSends = !matchMedia("(pointer: coarse)").matches;

export function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (!enterSends || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}
