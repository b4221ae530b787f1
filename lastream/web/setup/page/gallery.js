// The parts that were shown. Each can be enlarged, and struck out as bad.
import { byId, element, guarded, put } from "./elements.js";
import { send } from "./station.js";

let parts = [];
let zoomed = 0; // its place in the gallery

// The cards stay while only their marks change, so that the focus and the scrolling do too.
export function showGallery(latest) {
  const isSame = latest.length === parts.length && latest.every((part, place) => part.picture === parts[place].picture);
  parts = latest;
  if (!isSame) {
    byId("zoom").close();
    byId("gallery").replaceChildren(...parts.map(cardOf));
  }
  showMarks();
}

function cardOf({ name, picture }, place) {
  const enlarge = element("button", Object.assign(new Image(), { src: picture, alt: name }));
  const strike = element("button", "✕");
  Object.assign(enlarge, { className: "zoom", title: name, onclick: () => zoom(place) });
  Object.assign(strike, { className: "strike", ariaLabel: `Strike out ${name}`, onclick: () => toggle(place) });
  return element("div", enlarge, strike);
}

function showMarks() {
  for (const [place, { struck, left_out }] of parts.entries()) {
    const card = byId("gallery").children[place];
    card.className = struck ? "struck" : left_out ? "left-out" : "";
    card.lastChild.ariaPressed = struck;
  }
  if (!byId("zoom").open) return;
  const { name, struck, left_out } = parts[zoomed];
  put("zoomed-name", `${zoomed + 1} of ${parts.length}: ${name}. ${struck ? "Struck out." : left_out ? `Left out: ${left_out}.` : ""}`);
  put("zoomed-strike", struck ? "Keep it" : "Strike out");
}

function toggle(place) {
  const part = parts[place];
  part.struck = !part.struck;
  send("strike", { number: part.number, struck: part.struck });
  showMarks();
}

async function zoom(place) {
  zoomed = (place + parts.length) % parts.length;
  const { number, picture } = parts[zoomed];
  byId("zoomed").src = picture;
  if (!byId("zoom").open) byId("zoom").showModal();
  showMarks();
  const large = await guarded(`api/part?number=${number}`).then((answer) => answer.json(), () => picture);
  if (parts[zoomed]?.number === number) byId("zoomed").src = large;
}

byId("previous").onclick = () => zoom(zoomed - 1);
byId("next").onclick = () => zoom(zoomed + 1);
byId("zoomed-strike").onclick = () => toggle(zoomed);
byId("unzoom").onclick = () => byId("zoom").close();
byId("zoom").onkeydown = ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) zoom(zoomed + step);
};
