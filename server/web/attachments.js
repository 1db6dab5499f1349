// The files that wait for the next message: chosen, pasted or dropped.
import { countTokens } from "./api.js";
import { button, byId, element, plural } from "./dom.js";
import { Refusal, pictureOf, quoteFile, readFile } from "./files.js";

let attached = []; // of {file, node}
let reading = Promise.resolve(); // files are read in turn, so they keep their order
let unread = 0;
let takesImages = false;
let onChange;

function show(items) {
  attached = items;
  byId("attached").replaceChildren(...items.map((item) => item.node));
  onChange();
}

function itemFor(file) {
  const remove = () => show(attached.filter((other) => other.file !== file));
  const size = file.tokens ? plural(file.tokens, "token") : "text";
  const label = [element("b", {}, [file.name]), size];
  const node = element("li", { title: file.name }, [
    file.url ? pictureOf(file) : element("span", {}, label),
    button("×", remove, { ariaLabel: `Remove ${file.name}` }),
  ]);
  return { file, node };
}

async function add(chosen) {
  try {
    const file = await readFile(chosen, takesImages);
    if (file.text) file.tokens = await countTokens(quoteFile(file)).catch(() => 0);
    show([...attached, itemFor(file)]);
  } catch (error) {
    const cause = error instanceof Refusal ? error.message : "is not a file that can be read";
    byId("attach-error").append(`${chosen.name} ${cause}. `);
  }
  unread--;
}

function attach(files) {
  byId("attach-error").textContent = "";
  unread += files.length;
  for (const file of files) reading = reading.then(() => add(file));
}

// Waits for the files that are still being read. Null if one of those is refused: the user has
// yet to see that, so the message must not go without it.
export async function takeFiles() {
  const refusals = byId("attach-error").textContent;
  await reading;
  if (byId("attach-error").textContent !== refusals) return null;
  const files = attached.map((item) => item.file);
  byId("attach-error").textContent = "";
  show([]);
  return files;
}

export const hasFiles = () => attached.length + unread > 0;
export const attachedTokens = () => attached.reduce((sum, { file }) => sum + (file.tokens ?? 0), 0);

export function giveBack(files) {
  show([...files.map(itemFor), ...attached]);
}

export function offerImages(sees) {
  takesImages = sees;
  byId("attach").textContent = sees ? "Image or file" : "Text file";
}

export function startAttachments(listener) {
  onChange = listener;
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
