// Reads a user's file as an image, {name, url}, or as text, {name, text}. A refusal's message
// follows the file's name.
import { element } from "./dom.js";

// Each request sends the whole conversation again, so images are kept small.
const MAX_PIXELS = 4_000_000;
const MAX_PNG_CHARACTERS = 2_000_000;
const MAX_TEXT_MIB = 16;

export class Refusal extends Error {}

// Whatever the browser can show becomes PNG or JPEG, upright, and white where it was transparent.
async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Refusal("is not an image that this browser can read");
  });
  const canvas = draw(element("canvas"), bitmap, MAX_PIXELS);
  const png = file.type !== "image/jpeg" && canvas.toDataURL("image/png");
  const isSmall = png && png.length <= MAX_PNG_CHARACTERS;
  return { name: file.name, url: isSmall ? png : canvas.toDataURL("image/jpeg", 0.92) };
}

function draw(canvas, bitmap, maxPixels) {
  const scale = Math.min(1, Math.sqrt(maxPixels / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const pen = Object.assign(canvas, { width, height }).getContext("2d");
  Object.assign(pen, { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas;
}

// A canvas, since the content policy lets no <img> show a data: URL.
export function pictureOf({ name, url }) {
  const canvas = element("canvas", { role: "img", ariaLabel: name });
  const encoded = atob(url.slice(url.indexOf(",") + 1));
  const bytes = new Uint8Array(encoded.length).map((_, i) => encoded.charCodeAt(i));
  createImageBitmap(new Blob([bytes])).then((bitmap) => draw(canvas, bitmap, MAX_PIXELS / 8));
  return canvas;
}

// UTF-16 without a byte order mark is known by the zeros that come with its ASCII.
function encodingOf(bytes) {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return "utf-16be";
  const zeros = [0, 0];
  const head = bytes.subarray(0, 4096);
  head.forEach((byte, i) => (zeros[i % 2] += byte === 0));
  const [even, odd] = zeros;
  if (Math.abs(even - odd) < head.length / 20) return "utf-8";
  return odd > even ? "utf-16le" : "utf-16be";
}

// Logs have bells, backspaces and escapes. No text has the other controls.
const BINARY = /^%PDF-|[\0-\x06\x10-\x19]/;

async function readText(file) {
  if (file.size > MAX_TEXT_MIB * 2 ** 20) {
    throw new Refusal(`is over ${MAX_TEXT_MIB} MiB; attach a part of it, as text`);
  }
  const bytes = new Uint8Array(await file.arrayBuffer());
  const decode = (fatal) => new TextDecoder(encodingOf(bytes), { fatal }).decode(bytes);
  if (BINARY.test(decode(false))) throw new Refusal("is not a text file; attach its text instead");
  let text;
  try {
    text = decode(true);
  } catch {
    throw new Refusal("is in neither UTF-8 nor UTF-16; save it as UTF-8");
  }
  if (text.trim() === "") throw new Refusal("is empty");
  return { name: file.name, text: text.replace(/\r\n?/g, "\n") };
}

export async function readFile(file, takesImages) {
  if (!file.type.startsWith("image/") || file.type === "image/svg+xml") return readText(file);
  if (!takesImages) throw new Refusal("is an image, and this model takes only text");
  return readImage(file);
}

// A text file as the model reads it, in a fence that nothing in it can close.
export function quoteFile({ name, text }) {
  const runs = text.match(/`{3,}/g) ?? [];
  const fence = "`".repeat(1 + runs.reduce((most, run) => Math.max(most, run.length), 2));
  return `File ${JSON.stringify(name)}:\n${fence}\n${text.replace(/\n$/, "")}\n${fence}`;
}
