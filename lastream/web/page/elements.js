// Helpers that the live page and the set-up share. Whatever comes from the station is set as text, never as markup.
const NEWLINE = 10;

export const byId = (id) => document.getElementById(id);
export const formatCount = (number) => number.toLocaleString("en-US");
export const inWords = (name) => name.replaceAll("_", " ");

export function element(tag, ...children) {
  return elementWith(tag, {}, ...children);
}

export function elementWith(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function setText(id, text) {
  const target = byId(id);
  if (target.textContent !== text) target.textContent = text;
  target.style.setProperty("--letters", text.length); // the style sheet shrinks a long figure to fit
}

// Gives the element a child for each item. The children are replaced only if the items have changed, so that what is
// being typed or dragged stays.
export function setChildren(id, items, makeChild) {
  const target = byId(id);
  const content = JSON.stringify(items);
  if (target.filledWith !== content) target.replaceChildren(...items.map(makeChild));
  target.filledWith = content;
}

// Splits a response of one line of JSON and then a JPEG. They are sent together so that they always match.
export async function figuresAndPicture(response) {
  const bytes = new Uint8Array(await response.arrayBuffer());
  const lineEnd = bytes.indexOf(NEWLINE);
  const jpeg = bytes.subarray(lineEnd + 1);
  return {
    figures: JSON.parse(new TextDecoder().decode(bytes.subarray(0, lineEnd))),
    picture: jpeg.length ? await createImageBitmap(new Blob([jpeg])) : null,
  };
}

// Fetches with the header that only our own page can send, and asks the user for the station's secret if it is needed.
// A refusal is thrown as an Error that has the response's `status`.
export async function fetchWithSecret(path, options = {}) {
  const storedSecret = () => sessionStorage.getItem("secret") ?? "none";
  for (;;) {
    const secret = storedSecret();
    const response = await fetch(path, { ...options, headers: { "X-Lastream": encodeURIComponent(secret) } });
    if (response.ok) return response;
    const needsSecret = response.status === 401;
    if (needsSecret && storedSecret() !== secret) continue; // it was typed meanwhile, for another request
    const typed = needsSecret ? prompt("Enter the station's secret") : null;
    if (!typed) throw Object.assign(new Error(await response.text()), { status: response.status });
    sessionStorage.setItem("secret", typed.trim());
  }
}
