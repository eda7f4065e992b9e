// Describes elements, and brings the document in line with a description.
// Text only ever becomes text nodes: nothing here parses markup.

import { visible } from "./format.js";

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Element, {attributes: Attributes, children: Map<string, ChildNode>}>} */
const drawn = new WeakMap();

/** An element with a `key` stands for that one thing: it moves with it, and is never reused for another.
 * @param {string} tag @param {Attributes} attributes @param {Child[]} children @returns {Described} */
export const h = (tag, { key, ...attributes }, ...children) => ({ tag, key: key === undefined ? null : String(key), attributes, children });

/** A child without a key is known by its position. What is left out keeps its position, so the rest does not shift.
 * @param {Child[]} children @param {string} prefix @param {Map<string, Described | string>} named */
function nameChildren(children, prefix = "", named = new Map()) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) nameChildren(child, `${prefix}${index}.`, named);
    else if (child && typeof child === "string") named.set(`${prefix}${index}`, child);
    else if (child && typeof child === "object") {
      const name = `${prefix}${child.tag} ${child.key === null ? index : `=${child.key}`}`;
      named.set(named.has(name) ? `${index} ${name}` : name, child);
    }
  });
  return named;
}

/** @param {any} element @param {string} name @param {Attributes[string]} value */
function setAttribute(element, name, value) {
  if (name.startsWith("on")) element[name] = value || null;
  else if (name === "value" && element instanceof HTMLTextAreaElement) element.defaultValue = String(value ?? "");
  else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : String(value));
  // A field that has been edited no longer follows its attributes.
  if (name === "checked" || name === "selected") element[name] = Boolean(value);
  if (name === "value" && "defaultValue" in element && element.value !== element.defaultValue) element.value = element.defaultValue;
}

/** Touches only what differs from the last description, so what is being typed stays.
 * @param {Element} element @param {Attributes} attributes @param {Child[]} children */
function update(element, attributes, children) {
  const before = drawn.get(element) ?? { attributes: /** @type {Attributes} */ ({}), children: new Map() };
  for (const name of Object.keys({ ...before.attributes, ...attributes })) {
    if (attributes[name] !== before.attributes[name]) setAttribute(element, name, attributes[name]);
  }
  const wanted = nameChildren(children);
  for (const [name, node] of before.children) if (!wanted.has(name)) node.remove();
  const nodes = new Map();
  let place = element.firstChild;
  for (const [name, child] of wanted) {
    const node = before.children.get(name) ?? create(child, element);
    if (typeof child !== "string") update(node, child.attributes, child.children);
    else if (node.data !== visible(child)) node.data = visible(child);
    if (node === place) place = node.nextSibling;
    else element.insertBefore(node, place);
    nodes.set(name, node);
  }
  drawn.set(element, { attributes, children: nodes });
}

/** @param {Described | string} child @param {Element} parent */
function create(child, parent) {
  if (typeof child === "string") return document.createTextNode("");
  return child.tag === "svg" || parent.namespaceURI === SVG ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/** Focus stays where it was. If that has gone, it passes to what held it, and never to another row's button.
 * @param {Element} root @param {Child[]} children */
export function render(root, ...children) {
  const focused = [];
  for (let each = document.activeElement; each && root.contains(each); each = each.parentElement) focused.push(each);
  update(root, {}, children);
  const heir = focused.find((element) => element.isConnected);
  if (!(heir instanceof HTMLElement) || heir === document.activeElement) return;
  if (heir.tabIndex < 0) heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}
