// Elements and formats. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The content security policy refuses a style attribute, but not its properties.
    if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that focus, selection and scrolling survive each refresh.
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.cloneNode().isEqualNode(node.cloneNode())) show(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const formatter = (options) => new Intl.NumberFormat("en", options).format;

export const count = formatter();
export const percent = formatter({ style: "percent", maximumFractionDigits: 0 });
export const amount = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const TWO_DIGITS = { minimumSignificantDigits: 2, maximumSignificantDigits: 2 };
export const signed = formatter({ notation: "compact", signDisplay: "exceptZero", ...TWO_DIGITS });
export const plural = (number, noun, format = count) => `${format(number)} ${noun}${number === 1 ? "" : "s"}`;

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const [unit, length] = UNITS.find(([, length]) => seconds >= length) ?? [];
  return unit ? `${Math.floor(seconds / length)} ${unit} ago` : "just now";
}

const COLOURS = 6;
export const expertClass = (id) => `expert-${id % COLOURS}`;
export const expertName = (id) => html("span", { class: `expert ${expertClass(id)}` }, `Expert ${id}`);
export const figure = (label, value) => html("div", {}, html("dt", {}, label), html("dd", {}, value));
