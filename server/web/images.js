// The images that wait for the next message: chosen, pasted or dropped.
import { byId, element } from "./dom.js";

// Each request sends the whole conversation again, so images are kept small.
const MAX_PIXELS = 4_000_000;
const MAX_PNG_CHARACTERS = 2_000_000;

let attached = []; // of {url, picture}: what the model gets, and a canvas that shows it
let reading = Promise.resolve(); // files are read in turn, so they keep their order

// Whatever the browser can show becomes PNG or JPEG, upright, and white where it was transparent.
async function read(file) {
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const picture = element("canvas", { width, height, role: "img", ariaLabel: file.name });
  const pen = Object.assign(picture.getContext("2d"), {
    fillStyle: "white",
    imageSmoothingQuality: "high",
  });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  const png = file.type !== "image/jpeg" && picture.toDataURL("image/png");
  const isSmall = png && png.length <= MAX_PNG_CHARACTERS;
  return { picture, url: isSmall ? png : picture.toDataURL("image/jpeg", 0.92) };
}

function show(images) {
  attached = images;
  const thumbnails = images.map((image) => {
    const ariaLabel = `Remove ${image.picture.ariaLabel}`;
    const remove = element("button", { type: "button", ariaLabel }, ["×"]);
    remove.addEventListener("click", () => show(attached.filter((other) => other !== image)));
    return element("li", {}, [image.picture, remove]);
  });
  byId("attached").replaceChildren(...thumbnails);
}

function attach(files) {
  const notice = byId("attach-error");
  notice.textContent = "";
  for (const file of files) {
    reading = reading
      .then(async () => {
        const image = await read(file);
        show([...attached, image]);
      })
      .catch(() => notice.append(`${file.name} is not an image that this browser can read. `));
  }
}

// Waits for the files that are still being read.
export async function takeImages() {
  await reading;
  const images = attached;
  show([]);
  return images;
}

export const hasImages = () => attached.length > 0;

export function giveBack(images) {
  show([...images, ...attached]);
}

export function startImages() {
  const chooser = byId("files");
  byId("attach").addEventListener("click", () => chooser.click());
  chooser.addEventListener("change", () => {
    attach([...chooser.files]);
    chooser.value = "";
  });
  // Text that is copied from a document often comes with a picture of itself.
  document.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach([...files]);
  });
  document.addEventListener("dragover", (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
  document.addEventListener("drop", (event) => {
    if (event.dataTransfer.files.length === 0) return;
    event.preventDefault();
    attach([...event.dataTransfer.files]);
  });
}
