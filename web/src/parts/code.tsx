// Syntax colours. Prism only finds the tokens, which become text nodes.

import type { ComponentChildren } from "preact";
import Prism from "prismjs/components/prism-core";
import "prismjs/components/prism-clike";
import "prismjs/components/prism-c";
import "prismjs/components/prism-cpp";
import "prismjs/components/prism-go";
import "prismjs/components/prism-javascript";
import "prismjs/components/prism-python";
import "prismjs/components/prism-rust";

Prism.manual = true;

const LANGUAGES: [RegExp, string][] = [
  [/\.rs$/, "rust"],
  [/\.go$/, "go"],
  [/\.py$/, "python"],
  [/\.[cm]?[jt]sx?$/, "javascript"],
  [/\.c$/, "c"],
  [/\.(h|hh|hpp|hxx|cc|cpp|cxx|cu|cuh|cl|inl|tcc|java|cs)$|\/c\+\+\//, "cpp"],
];

const ASSEMBLY: Prism.Grammar = { keyword: /^(?:@\S+ )?\S+/, number: /\b(?:0x[\da-f]+|\d+)\b/i };

/** Consecutive lines of a file, each as its pieces. A comment may span several. */
export function highlight(lines: string[], path: string): ComponentChildren[][] {
  const language = LANGUAGES.find(([pattern]) => pattern.test(path))?.[1];
  const grammar = path === "" ? ASSEMBLY : language && Prism.languages[language];
  const pieces: ComponentChildren[][] = [[]];
  const visit = (token: Prism.TokenStream, type?: string) => {
    if (Array.isArray(token)) token.forEach((part) => visit(part, type));
    else if (typeof token !== "string") visit(token.content, type === "comment" ? type : token.type);
    else {
      token.split("\n").forEach((text, index) => {
        if (index > 0) pieces.push([]);
        pieces.at(-1)!.push(type ? <span class={`token-${type}`}>{text}</span> : text);
      });
    }
  };
  visit(grammar ? Prism.tokenize(lines.join("\n"), grammar) : lines.join("\n"));
  return pieces;
}

/** One line of the file at `path`, or an instruction if that is empty. */
export function Code({ text, path }: { text: string; path: string }) {
  return <code class="code">{highlight([text], path)[0]}</code>;
}
