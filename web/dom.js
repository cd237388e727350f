// Views describe elements with `h`, and `patch` makes the document match. Strings only ever become text nodes, and
// what has not changed is left alone, so focus, selection and scrolling survive a reply that is still arriving.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "use", "g", "rect", "line", "circle", "text"]);
const drawn = new WeakMap(); // element -> its latest description

export const byId = (id) => document.getElementById(id);

// `on...` attributes are handlers, `style` is an object, and an element whose `key` changes is made anew.
// Attributes and children that are null, undefined or false are left out.
export function h(tag, attributes = {}, ...children) {
  return { tag, attributes, children: present(children) };
}

export function patch(parent, ...children) {
  patchChildren(parent, present(children));
}

export function icon(name) {
  return h("svg", { class: "icon", "aria-hidden": "true" }, h("use", { href: `/web/icons.svg#${name}` }));
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export function iconButton(name, label, onclick, attributes = {}) {
  return button(icon(name), onclick, { class: "icon-button", "aria-label": label, title: label, ...attributes });
}

const isAbsent = (value) => value === null || value === undefined || value === false;
const present = (children) => children.flat(2).filter((child) => !isAbsent(child) && child !== "");

function patchChildren(parent, children) {
  let node = parent.firstChild;
  for (const child of children) {
    if (!node || !fits(node, child)) {
      const made = create(child);
      fill(made, child);
      if (node) node.replaceWith(made);
      else parent.append(made);
      node = made;
    } else {
      fill(node, child);
    }
    node = node.nextSibling;
  }
  while (node) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

function fits(node, child) {
  if (typeof child === "string") return node.nodeType === Node.TEXT_NODE;
  const old = drawn.get(node);
  return old?.tag === child.tag && old.attributes.key === child.attributes.key;
}

function create(child) {
  if (typeof child === "string") return document.createTextNode("");
  return SVG_TAGS.has(child.tag) ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function fill(node, child) {
  if (typeof child === "string") {
    if (child.length > node.length && child.startsWith(node.data)) node.appendData(child.slice(node.length));
    else if (node.data !== child) node.data = child;
    return;
  }
  const old = drawn.get(node);
  if (old === child) return;
  drawn.set(node, child);
  for (const name of Object.keys({ ...old?.attributes, ...child.attributes })) {
    if (old?.attributes[name] !== child.attributes[name]) setAttribute(node, name, child.attributes[name]);
  }
  patchChildren(node, child.children);
}

function setAttribute(element, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) element[name] = value || null;
  else if (name === "style") Object.assign(element.style, value);
  else if (isAbsent(value)) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
