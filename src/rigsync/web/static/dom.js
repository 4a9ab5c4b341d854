// What both pages build with. Strings only ever become text, never markup.

export const $ = (id) => document.getElementById(id);

const shown = (children) => children.flat().filter((child) => child != null && child !== false);

/** h("button", {class: "good", onclick: go, disabled: false}, "Start") */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...shown(children));
  return element;
}

/** Replace an element's children with these elements and strings. */
export function fill(element, ...children) {
  element.replaceChildren(...shown(children));
}

/** GET `path`, or POST `body` to it. Throws an Error with the server's cause and remedy. */
export async function api(path, body, options = {}) {
  const post = { method: "POST", headers: { "content-type": "application/json" } };
  const request = body === undefined ? options : { ...post, body: JSON.stringify(body), ...options };
  const response = await fetch(path, request);
  if (response.ok) return response.json();
  const reply = await response.json().catch(() => ({}));
  throw new Error(reply.error ? `${reply.error}. ${reply.remedy}` : `The server answered ${response.status}.`);
}
