// Reads, sends and fills the forms' fields. It parses numbers itself, as a browser's number field drops a comma.
import { elementWith } from "./elements.js";

const WHOLE_NUMBER = /^\d+$/;
const NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)$/;
const MAY_BE_THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;

// The fields whose text the station has not accepted. That text stays until it has, or until the user changes it.
const unsent = new Set();

// Calls `onEdited` with each field of the form that the user has finished editing.
export function onEdit(form, onEdited) {
  form.oninput = ({ target }) => {
    if (target.type === "text") unsent.add(target);
    else onEdited(target);
  };
  // The event `change` would not do, as the browser leaves it out if the text ends as it began.
  form.addEventListener("focusout", ({ target }) => {
    if (unsent.has(target)) onEdited(target);
  });
  form.onkeydown = ({ target, key }) => {
    if (key === "Enter" && unsent.has(target)) onEdited(target);
  };
  form.onsubmit = (event) => event.preventDefault();
}

// Returns the field's `value`, which is null if it is empty, or else a `mistake` to show.
export function parseField(field) {
  if (field.type === "checkbox") return { value: field.checked };
  const text = field.value.trim();
  if (!text) return { value: null };
  if (!field.inputMode) return { value: text };
  if (field.inputMode === "numeric") {
    return WHOLE_NUMBER.test(text) ? { value: Number(text) } : { mistake: `“${text}” is not a whole number.` };
  }
  if (!NUMBER.test(text)) return { mistake: `“${text}” is not a number. Write it as 0.1 or 0,1.` };
  const withPoint = text.replace(",", ".");
  if (MAY_BE_THOUSANDS.test(text)) {
    return { mistake: `“${text}” can be read in two ways. Write ${withPoint} or ${text.replace(",", "")}.` };
  }
  return { value: Number(withPoint) };
}

// Returns the values of the form's fields, or of those in `names`. If one is wrong, shows why and returns null.
export function readFields(form, { names = null, mayBeEmpty = false } = {}) {
  const fields = [...form.elements].filter(({ name }) => name && (!names || names.includes(name)));
  const values = {};
  let firstMistake = "";
  for (const field of fields) {
    const parsed = parseField(field);
    const isMissing = parsed.value === null && field.required && !mayBeEmpty;
    const mistake = isMissing ? "A number is missing." : (parsed.mistake ?? "");
    field.setAttribute("aria-invalid", Boolean(mistake));
    firstMistake ||= mistake;
    values[field.name] = parsed.value;
  }
  showMistake(form, firstMistake);
  return firstMistake ? null : values;
}

// Sends the values by `send`, which resolves to the station's answer. Resolves to whether it accepted them.
export async function sendFields(form, values, send) {
  if (!values) return false;
  const fields = Object.keys(values).map((name) => form.elements[name]);
  const sentTexts = new Map(fields.map((field) => [field, field.value]));
  const { isAccepted, why } = await send(values);
  for (const [field, sentText] of sentTexts) {
    if (field.value !== sentText) continue; // the user has typed on
    if (isAccepted) unsent.delete(field);
    else if (unsent.has(field)) showMistake(form, why);
  }
  return isAccepted;
}

// Puts the values in the form, except in a field whose text has not been accepted yet.
export function showFields(form, values) {
  for (const [name, value] of Object.entries(values)) {
    const field = form.elements[name];
    if (field.type === "checkbox") {
      field.checked = Boolean(value);
    } else if (!unsent.has(field) && parseField(field).value !== (value ?? null)) {
      field.value = value ?? "";
      if (field === document.activeElement) field.select(); // as Tab left it, so that the next key replaces it
    }
  }
}

// Discards what was typed in these fields, for when another way of giving the same setting has replaced it.
export function discardTyping(form, names) {
  for (const name of names) {
    const field = form.elements[name];
    unsent.delete(field);
    field.removeAttribute("aria-invalid");
  }
  showMistake(form, "");
}

// Returns a field in use whose text the station has not accepted, or null.
export function unsentField() {
  return [...unsent].find((field) => field.isConnected && !field.closest("form[hidden], label[hidden]")) ?? null;
}

function showMistake(form, text) {
  if (!form.querySelector(".mistake")) form.append(elementWith("p", { className: "mistake", role: "alert" }));
  form.querySelector(".mistake").textContent = text;
}
