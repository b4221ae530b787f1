// What the live page and the set-up share. Whatever comes from the station is set as text, never as markup.
export const byId = (id) => document.getElementById(id);
export const whole = (number) => number.toLocaleString("en-US");
export const words = (name) => name.replaceAll("_", " ");

export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function put(id, text) {
  const target = byId(id);
  if (target.textContent !== text) target.textContent = text;
  target.style.setProperty("--letters", text.length); // a long figure shrinks to fit
}

// Only when the items have changed, so that what is being typed or dragged stays.
export function fill(id, items, make) {
  const [target, content] = [byId(id), JSON.stringify(items)];
  if (target.filledWith !== content) target.replaceChildren(...items.map(make));
  target.filledWith = content;
}

// An answer of one line of JSON and then a JPEG, so that the two always belong together.
export async function figuresAndPicture(answer) {
  const bytes = new Uint8Array(await answer.arrayBuffer());
  const lineEnd = bytes.indexOf(10);
  const jpeg = bytes.subarray(lineEnd + 1);
  return {
    figures: JSON.parse(new TextDecoder().decode(bytes.subarray(0, lineEnd))),
    picture: jpeg.length ? await createImageBitmap(new Blob([jpeg])) : null,
  };
}

// A request that only our own page can make. It asks for the station's secret if there is one.
export async function guarded(path, options = {}) {
  for (;;) {
    const secret = sessionStorage.getItem("secret") ?? "none";
    const answer = await fetch(path, { ...options, headers: { "X-Lastream": encodeURIComponent(secret) } });
    if (answer.ok) return answer;
    const isTyped = secret !== (sessionStorage.getItem("secret") ?? "none"); // meanwhile, for another request
    const typed = answer.status === 401 && !isTyped ? prompt("The station's secret") : null;
    if (typed) sessionStorage.setItem("secret", typed.trim());
    else if (answer.status !== 401 || !isTyped) throw Object.assign(new Error(await answer.text()), { status: answer.status });
  }
}
