// The gallery of the parts that were shown. Each can be enlarged, and struck out as bad.
import { byId, element, elementWith, fetchWithSecret, setText } from "./elements.js";
import { send } from "./station.js";

let parts = [];
let zoomedIndex = 0; // of the part that is enlarged

// The cards are kept if only their marks have changed, so that the focus and the scrolling stay too.
export function showGallery(latest) {
  const hasSamePictures =
    latest.length === parts.length && latest.every((part, index) => part.picture === parts[index].picture);
  parts = latest;
  if (!hasSamePictures) {
    byId("zoom").close();
    byId("gallery").replaceChildren(...parts.map(cardOf));
  }
  showMarks();
}

function cardOf({ name, picture }, index) {
  const image = elementWith("img", { src: picture, alt: name });
  const zoomButton = elementWith("button", { className: "zoom", title: name }, image);
  zoomButton.onclick = () => zoom(index);
  const strikeButton = elementWith("button", { className: "strike", ariaLabel: `Strike out ${name}` }, "✕");
  strikeButton.onclick = () => toggleStruck(index);
  return element("div", zoomButton, strikeButton);
}

// Returns the card's class and its words: for a part that the user struck out, or that teaching left out.
function markOf({ struck, left_out }) {
  if (struck) return { className: "struck", text: "Struck out." };
  if (left_out) return { className: "left-out", text: `Left out: ${left_out}.` };
  return { className: "", text: "" };
}

function showMarks() {
  for (const [index, part] of parts.entries()) {
    const card = byId("gallery").children[index];
    card.className = markOf(part).className;
    card.lastChild.ariaPressed = part.struck;
  }
  if (!byId("zoom").open) return;
  const part = parts[zoomedIndex];
  setText("zoomed-name", `${zoomedIndex + 1} of ${parts.length}: ${part.name}. ${markOf(part).text}`);
  setText("zoomed-strike", part.struck ? "Keep it" : "Strike out");
}

function toggleStruck(index) {
  const part = parts[index];
  part.struck = !part.struck;
  send("strike", { number: part.number, struck: part.struck });
  showMarks();
}

// Enlarges a part. Its thumbnail is shown until the large picture has come.
async function zoom(index) {
  zoomedIndex = (index + parts.length) % parts.length;
  const { number, picture } = parts[zoomedIndex];
  byId("zoomed").src = picture;
  if (!byId("zoom").open) byId("zoom").showModal();
  showMarks();
  const large = await fetchWithSecret(`api/part?number=${number}`).then((response) => response.json(), () => picture);
  if (parts[zoomedIndex]?.number === number) byId("zoomed").src = large;
}

byId("previous").onclick = () => zoom(zoomedIndex - 1);
byId("next").onclick = () => zoom(zoomedIndex + 1);
byId("zoomed-strike").onclick = () => toggleStruck(zoomedIndex);
byId("unzoom").onclick = () => byId("zoom").close();
byId("zoom").onkeydown = ({ key }) => {
  if (key === "ArrowLeft") zoom(zoomedIndex - 1);
  if (key === "ArrowRight") zoom(zoomedIndex + 1);
};
