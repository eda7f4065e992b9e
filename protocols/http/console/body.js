// A message's body, as it was sent.

import { parameter, setParameters } from "./address.js";
import { h } from "./dom.js";
import { number, some } from "./format.js";
import { choice } from "./forms.js";
import { indent, isJson } from "./json.js";
import { download, note, quiet, section } from "./widgets.js";

const MOST_CHARACTERS = 200_000;
const MOST_HEX_BYTES = 65_536;
const BYTES_A_LINE = 16;

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  return Array.from({ length: Math.ceil(bytes.length / BYTES_A_LINE) }, (_, index) => {
    const line = [...bytes.subarray(index * BYTES_A_LINE, (index + 1) * BYTES_A_LINE)];
    const digits = line.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = line.map((byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : ".")).join("");
    return `${(index * BYTES_A_LINE).toString(16).padStart(8, "0")}  ${digits.padEnd(3 * BYTES_A_LINE)} ${letters}`;
  }).join("\n");
}

/** @param {string} text */
function lineEnds(text) {
  if (!text.includes("\r\n")) return "";
  return /(?<!\r)\n/.test(text) ? " Some lines end in CRLF and some in LF." : " Its lines end in CRLF.";
}

/** Returns how to draw it. Each form is worked out once, because a body may be large.
 * @param {Message} message @param {string} filename @returns {() => Child} */
export function body({ body: text, body_base64: base64 }, filename) {
  if (text === undefined && base64 === undefined) return () => section("Body", h("p", {}, "Only an admin may see it."));
  const bytes = text === undefined ? Uint8Array.from(atob(base64 ?? ""), (letter) => letter.charCodeAt(0)) : new TextEncoder().encode(text);
  /** @param {string} whole */
  const start = (whole) => ({ shown: whole.slice(0, MOST_CHARACTERS), isCut: whole.length > MOST_CHARACTERS });
  /** @type {Record<string, {title: string, shown: string, isCut: boolean}>} */
  const forms = {
    ...(text !== undefined && { text: { title: "Text", ...start(text.replaceAll("\r\n", "\n")) } }),
    ...(text !== undefined && text.length <= MOST_CHARACTERS && isJson(text) && { json: { title: "Indented JSON", ...start(indent(text)) } }),
    hex: { title: "Hex", shown: hexDump(bytes.subarray(0, MOST_HEX_BYTES)), isCut: bytes.length > MOST_HEX_BYTES },
    ...(base64 !== undefined && { base64: { title: "Base64", ...start(base64) } }),
  };
  const facts = `${some(bytes.length, "byte")}.${lineEnds(text ?? "")}`;
  const options = Object.entries(forms).map(([name, { title }]) => [name, title]);

  return () => {
    const value = Object.hasOwn(forms, parameter("as")) ? parameter("as") : options[0][0];
    return section("Body",
      h("div", { class: "row tools" },
        h("div", { class: "inline" }, choice("Show as", { name: "as", value, oninput: ({ currentTarget }) => setParameters({ as: currentTarget.value }) }, options)),
        download("Download", filename, () => bytes),
        quiet(facts)),
      h("pre", { class: value, tabindex: 0 }, forms[value].shown),
      forms[value].isCut && note(`This is its start. The download has all ${number(bytes.length)} bytes.`));
  };
}
