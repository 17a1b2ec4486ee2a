// The Markdown that models write, as elements. Nothing here parses HTML, so whatever a model writes stays
// text. Images stay links, since loading one would tell its host about the conversation.

import { element } from "./dom.js";
import { highlight } from "./highlight.js";

const DEEPEST = 12;
const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}(-{3,}|\*{3,}|_{3,}) *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_[\]|#~])/,
    /(?<ticks>`{1,4})(?<code>[^`].{0,2000}?)\k<ticks>/,
    /\*\*(?<strong>\S.{0,2000}?)\*\*/,
    /~~(?<del>\S.{0,2000}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_][^*\n]{0,2000}?)(?<!\s)\k<mark>(?!\w)/,
    /!?\[(?<label>[^[\]\n]{1,500})\]\((?<url>https?:\/\/[^\s)]{1,2000})\)/,
  ].map((part) => part.source).join("|"),
  "g",
);

function span({ escaped, code, label, url, ...styles }) {
  if (escaped) return escaped;
  if (code) return element("code", [code]);
  if (url) return element("a", [label], { href: url, title: url, target: "_blank", rel: "noreferrer" });
  const tag = ["strong", "del", "em"].find((name) => styles[name]);
  return element(tag, inline(styles[tag]));
}

function inline(text) {
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(done, match.index), span(match.groups));
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)];
}

function takeWhile(lines, holds) {
  const end = lines.findIndex((line) => !holds(line));
  return lines.splice(0, end < 0 ? lines.length : end);
}

const indentOf = (line) => line.search(/\S|$/);

function codeBlock(lines) {
  const opening = lines.shift();
  const fence = opening.match(FENCE)[1];
  const body = takeWhile(lines, (line) => !(line.trim().startsWith(fence) && /^\s*[`~]+\s*$/.test(line)));
  lines.shift();
  const text = body.map((line) => line.slice(Math.min(indentOf(opening), indentOf(line)))).join("\n");
  const [language] = opening.trim().slice(fence.length).trim().split(/\s/);
  const button = element("button", ["Copy"], { ariaLabel: "Copy the code" });
  const bar = element("div", [element("span", [language]), button], { className: "actions" });
  const code = element("pre", [element("code", highlight(text, language))]);
  return element("div", [bar, code], { className: "code" });
}

function list(lines, depth) {
  const [, indent, start] = lines[0].match(ITEM);
  const items = [];
  for (let item; (item = lines[0]?.match(ITEM)) && !item[2] === !start; ) {
    const first = lines.shift().slice(item[0].length);
    const rest = takeWhile(lines, (line) => !line.trim() || indentOf(line) > indent.length);
    const inner = rest.map((line) => line.slice(Math.min(item[0].length, indentOf(line))));
    items.push(element("li", blocks([first, ...inner], depth + 1)));
  }
  return start ? element("ol", items, { start }) : element("ul", items);
}

function table(lines) {
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  const row = (line, tag) => element("tr", cells(line).map((cell) => element(tag, inline(cell.trim()))));
  const [head, , ...body] = takeWhile(lines, (line) => line.includes("|"));
  return element("table", [row(head, "th"), ...body.map((line) => row(line, "td"))]);
}

const startsTable = (lines) => lines[0].includes("|") && TABLE_RULE.test(lines[1] ?? "");
const startsBlock = (lines) =>
  startsTable(lines) || [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(lines[0]));

// Consumes at least one line.
function block(lines, depth) {
  if (FENCE.test(lines[0])) return codeBlock(lines);
  if (HEADING.test(lines[0])) {
    const [, marks, title] = lines.shift().match(HEADING);
    return element(`h${Math.min(marks.length + 1, 4)}`, inline(title));
  }
  if (RULE.test(lines[0])) {
    lines.shift();
    return element("hr");
  }
  if (depth < DEEPEST && QUOTE.test(lines[0])) {
    const quoted = takeWhile(lines, (line) => QUOTE.test(line));
    return element("blockquote", blocks(quoted.map((line) => line.replace(QUOTE, "")), depth + 1));
  }
  if (depth < DEEPEST && ITEM.test(lines[0])) return list(lines, depth);
  if (startsTable(lines)) return table(lines);
  const paragraph = [lines.shift()];
  while (lines[0]?.trim() && !startsBlock(lines)) paragraph.push(lines.shift());
  return element("p", inline(paragraph.join("\n")));
}

function blocks(lines, depth) {
  const nodes = [];
  while (lines.length) {
    if (lines[0].trim()) nodes.push(block(lines, depth));
    else lines.shift();
  }
  return nodes;
}

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);
