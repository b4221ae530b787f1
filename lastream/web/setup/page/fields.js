// Fields to type in. Numbers are read here, as a browser's own number field drops a comma without a word.
import { element } from "./elements.js";

const NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)$/;
const MAY_BE_THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;

// The fields whose text the station has not taken. That text stays until it has, or the user changes it.
const unsent = new Set();

// Calls `changed` with each field that the user has finished with.
export function onEdit(form, changed) {
  form.oninput = ({ target }) => {
    if (target.type === "text") unsent.add(target);
    else changed(target);
  };
  // Not `change`, which the browser leaves out if the text ends as it began.
  form.addEventListener("focusout", ({ target }) => unsent.has(target) && changed(target));
  form.onkeydown = ({ target, key }) => {
    if (key === "Enter" && unsent.has(target)) changed(target);
  };
  form.onsubmit = (event) => event.preventDefault();
}

// Gives its `value`, which is null if it is empty, or else a `mistake`.
export function valueOf(field) {
  if (field.type === "checkbox") return { value: field.checked };
  const text = field.value.trim();
  if (!text || !field.inputMode) return { value: text || null };
  if (field.inputMode === "numeric") return /^\d+$/.test(text) ? { value: Number(text) } : { mistake: `“${text}” is not a whole number.` };
  if (!NUMBER.test(text)) return { mistake: `“${text}” is not a number. Write it as 0.1 or 0,1.` };
  if (MAY_BE_THOUSANDS.test(text)) return { mistake: `“${text}” can be read in two ways. Write ${text.replace(",", ".")} or ${text.replace(",", "")}.` };
  return { value: Number(text.replace(",", ".")) };
}

// Gives the values by name, or null after saying what is wrong with one.
export function readFields(form, { names = null, mayBeEmpty = false } = {}) {
  const values = {};
  let first = "";
  for (const field of [...form.elements].filter((each) => each.name && (!names || names.includes(each.name)))) {
    const { value, mistake } = valueOf(field);
    const wrong = mistake ?? (value === null && field.required && !mayBeEmpty ? "A number is missing." : "");
    field.setAttribute("aria-invalid", Boolean(wrong));
    first ||= wrong;
    values[field.name] = value;
  }
  showMistake(form, first);
  return first ? null : values;
}

// `send` gives a promise of the station's answer. Gives whether it took them.
export async function sendFields(form, values, send) {
  if (!values) return false;
  const texts = Object.keys(values).map((name) => [form.elements[name], form.elements[name].value]);
  const { isTaken, why } = await send(values);
  for (const [field] of texts.filter(([each, text]) => each.value === text)) {
    if (isTaken) unsent.delete(field);
    else if (unsent.has(field)) showMistake(form, why);
  }
  return isTaken;
}

export function showFields(form, values) {
  for (const [name, value] of Object.entries(values)) {
    const field = form.elements[name];
    if (field.type === "checkbox") field.checked = Boolean(value);
    else if (!unsent.has(field) && valueOf(field).value !== (value ?? null)) {
      field.value = value ?? "";
      if (field === document.activeElement) field.select(); // as Tab left it, for the next key to replace
    }
  }
}

// Drop what was typed in these, as another way of giving the same setting has replaced it.
export function forget(form, names) {
  for (const field of names.map((name) => form.elements[name])) {
    unsent.delete(field);
    field.removeAttribute("aria-invalid");
  }
  showMistake(form, "");
}

export function unsentField() {
  return [...unsent].find((field) => field.isConnected && !field.closest("form[hidden], label[hidden]")) ?? null;
}

function showMistake(form, text) {
  const line = form.querySelector(".mistake") ?? form.appendChild(Object.assign(element("p"), { className: "mistake", role: "alert" }));
  line.textContent = text;
}
