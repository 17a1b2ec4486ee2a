// Colors code by its comments, strings, numbers, keywords and calls. It does not parse, so it can be wrong.

import { element } from "./dom.js";

const LONGEST = 100_000; // longer code stays plain, since a reply is drawn again as it grows

// A comment or a string may lack its end, because the reply is still being written.
const SLASH_COMMENT = /\/\/.*|\/\*[^]*?(?:\*\/|$)/;
const HASH_COMMENT = /(?<!\S)#.*/;
const DOUBLE_QUOTED = /"(?:\\[^]|[^"\\\n])*"?/;
const SINGLE_QUOTED = /(?<!\d)'(?:\\[^]|[^'\\\n])*'?/;
const CHARACTER = /'(?:\\[^'\n]{0,9}'?|[^'\\\n])'/;
const BACKTICKED = /`(?:\\[^]|[^`\\])*`?/;
const TRIPLE_QUOTED = /"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)/;
const NUMBER = /\b\d\w*(?:\.\d\w*)?/;
const CALL = /\b[A-Za-z_]\w*(?=!?\()/;

const either = (...patterns) => new RegExp(patterns.map((pattern) => pattern.source).join("|"));
const words = (text) => new RegExp(`\\b(?:${text.trim().split(/\s+/).join("|")})\\b`);

const QUOTED = either(DOUBLE_QUOTED, SINGLE_QUOTED);
const COMMON = "break case const continue default else false for if return switch true while";
const OBJECTS = "catch class do enum extends finally import new null private public static this throw try";

// The earliest match wins, and at one place the kind that is named first. A kind is also a class in the
// style sheet.
const LANGUAGES = {
  "c h cc cpp c++ hpp cuda cu objc": {
    comment: SLASH_COMMENT,
    string: either(DOUBLE_QUOTED, CHARACTER),
    keyword: either(
      /#[a-z]+/,
      words(`${COMMON} auto bool catch char class concept constexpr delete do double enum explicit extern
        float goto inline int long namespace new noexcept nullptr operator override private protected public
        requires short signed sizeof static struct template this throw try typedef typename union unsigned
        using virtual void volatile`),
    ),
  },
  "java kotlin kt scala swift csharp cs c# dart php": {
    comment: SLASH_COMMENT,
    string: either(TRIPLE_QUOTED, QUOTED),
    keyword: words(`${COMMON} ${OBJECTS} abstract async await bool boolean def double final float foreach fun
      func function guard implements in int interface let long namespace nil override package protected
      struct super throws using val var void when`),
  },
  "javascript js jsx mjs typescript ts tsx": {
    comment: SLASH_COMMENT,
    string: either(QUOTED, BACKTICKED),
    keyword: words(`${COMMON} ${OBJECTS} as async await delete export from function in instanceof interface
      let of super type typeof undefined var void yield`),
  },
  "go golang": {
    comment: SLASH_COMMENT,
    string: either(QUOTED, BACKTICKED),
    keyword: words(`${COMMON} chan defer func go import interface map nil package range select struct type
      var`),
  },
  "rust rs": {
    comment: SLASH_COMMENT,
    string: either(DOUBLE_QUOTED, CHARACTER),
    keyword: words(`as async await break const continue crate dyn else enum false fn for if impl in let loop
      match mod move mut pub ref return self Self static struct trait true type unsafe use where while`),
  },
  "python py python3": {
    comment: /#.*/,
    string: either(TRIPLE_QUOTED, QUOTED),
    keyword: words(`and as assert async await break class continue def del elif else except False finally for
      from global if import in is lambda None nonlocal not or pass raise return True try while with yield`),
  },
  "ruby rb": {
    comment: HASH_COMMENT,
    string: QUOTED,
    keyword: words(`begin case class def do else elsif end ensure false if module nil require rescue return
      self true unless until when while yield`),
  },
  "sh bash zsh shell console": {
    comment: HASH_COMMENT,
    string: QUOTED,
    keyword: words("case do done elif else esac export fi for function if in local return then until while"),
    name: /\$\{?\w+\}?/,
  },
  "sql": {
    ignoresCase: true,
    comment: /--.*|\/\*[^]*?(?:\*\/|$)/,
    string: QUOTED,
    keyword: words(`alter and as asc between by case create delete desc distinct drop else end exists from
      group having in index inner insert into is join key left like limit not null on or order primary
      select set table then union update values when where with`),
  },
  "json jsonc jsonl": {
    comment: SLASH_COMMENT,
    name: /"[^"\\\n]*"(?= *:)/,
    string: DOUBLE_QUOTED,
    keyword: words("true false null"),
  },
  "yaml yml toml ini": {
    comment: HASH_COMMENT,
    name: /(?<![\w.-])[\w.-]+(?=:\s| ?=)/,
    string: either(DOUBLE_QUOTED, /(?<!\w)'[^'\n]*'/),
    keyword: words("true false null"),
  },
  "html xml svg": {
    comment: /<!--[^]*?(?:-->|$)/,
    keyword: /<\/?[\w:!-]+>?|\/?>/,
    string: /(?<==)(?:"[^"]*"|'[^']*')/,
    name: /(?<![\w:-])[\w:-]+(?==)/,
  },
  "css scss": {
    comment: /\/\*[^]*?(?:\*\/|$)/,
    string: QUOTED,
    keyword: /@[\w-]+|!important/,
    name: /(?<![\w-])[\w-]+(?=: )/,
  },
  "diff patch": {
    keyword: /(?<!.)@@.*/,
    string: /(?<!.)\+.*/,
    removed: /(?<!.)-.*/,
    plain: /.+/,
  },
};

const scanners = new Map(); // by the name of a language
for (const [names, { ignoresCase, ...kinds }] of Object.entries(LANGUAGES)) {
  const patterns = Object.entries({ ...kinds, number: NUMBER, name: kinds.name ?? CALL });
  const source = patterns.map(([kind, pattern]) => `(?<${kind}>${pattern.source})`).join("|");
  for (const name of names.split(" ")) scanners.set(name, new RegExp(source, ignoresCase ? "gi" : "g"));
}

// Returns strings and elements whose text, joined, is `code`.
export function highlight(code, language) {
  const scanner = scanners.get(language.toLowerCase());
  if (!scanner || code.length > LONGEST) return [code];
  const nodes = [];
  let done = 0;
  for (const match of code.matchAll(scanner)) {
    const className = Object.keys(match.groups).find((kind) => match.groups[kind]);
    nodes.push(code.slice(done, match.index), element("span", [match[0]], { className }));
    done = match.index + match[0].length;
  }
  return [...nodes, code.slice(done)];
}
