// The open conversation: sends a message, and shows the reply as it streams.
import { streamChat } from "./api.js";
import * as attachments from "./attachments.js";
import { current, newConversation, save, setCurrent, startConversations } from "./conversations.js";
import { byId, element, formatCount } from "./dom.js";
import { quoteFile } from "./files.js";
import { Reply, questionView, submitOnEnter } from "./messages.js";

const SAVE_MS = 1000; // how much of a streaming reply a reload may lose
const SETTINGS = ["system", "temperature", "max-tokens", "thinking"];

let inFlight = null; // {controller, done, reply} of the turn that is being taken
let isReady = false;
let contextLength = 0;
let pinnedTop = null; // where the page has scrolled to, until the reader moves away or clicks

function showContext() {
  const said = inFlight?.reply?.contextTokens();
  const kept = current.messages.findLast((message) => message.contextTokens)?.contextTokens;
  const used = (said || kept || 0) + attachments.attachedTokens();
  const share = used / (contextLength || 1);
  byId("context").hidden = contextLength === 0;
  byId("context").className = share >= 1 ? "full" : share >= 0.8 ? "high" : "";
  byId("context-text").textContent = `${formatCount(used)} of ${formatCount(contextLength)}`;
  byId("context-bar").value = share;
}

function updateButtons() {
  byId("send").hidden = inFlight !== null;
  byId("send").disabled = !isReady;
  byId("stop").hidden = inFlight === null;
  byId("messages").classList.toggle("locked", inFlight !== null || !isReady);
}

export function setReady(ready) {
  isReady = ready;
  updateButtons();
}

export function setModel(maxModelLen, sees) {
  contextLength = maxModelLen;
  attachments.offerImages(sees);
  showContext();
}

function scrollToEnd() {
  const scroller = byId("scroller");
  scroller.scrollTop = scroller.scrollHeight;
  pinnedTop = scroller.scrollTop;
}

function isAtEnd() {
  const { scrollHeight, scrollTop, clientHeight } = byId("scroller");
  return scrollHeight - scrollTop - clientHeight < 48;
}

// Keeps the end in view, unless the reader has scrolled away from it.
function follow(change) {
  const follows = isAtEnd() || byId("scroller").scrollTop === pinnedTop;
  change();
  if (follows) scrollToEnd();
}

// Formulas and pictures change size a moment after they are added.
function followLateGrowth() {
  const scroller = byId("scroller");
  scroller.addEventListener("click", () => (pinnedTop = null), { capture: true });
  const observer = new ResizeObserver(() => {
    if (pinnedTop !== null && (isAtEnd() || scroller.scrollTop >= pinnedTop)) scrollToEnd();
  });
  observer.observe(byId("messages"));
  observer.observe(scroller);
}

function viewOf(message, index) {
  if (message.role === "user") return questionView(message, (edited) => askAgain(index, edited));
  return new Reply(() => askAgain(index - 1)).restore(message).node;
}

// Shows `messages`, of which the first `kept` are on show already.
function showMessages(messages, kept) {
  const list = byId("messages");
  while (list.children.length > kept) list.lastChild.remove();
  for (let i = kept; i < messages.length; i++) list.append(viewOf(messages[i], i));
}

function toApi({ role, text, files = [] }) {
  const whole = [...files.filter((file) => file.text).map(quoteFile), text].filter(Boolean);
  const images = files.filter((file) => file.url);
  const parts = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  const said = whole.join("\n\n");
  return { role, content: parts.length > 0 ? [...parts, { type: "text", text: said }] : said };
}

// A setting that is left empty is null, which the server takes as absent.
function requestFor(messages, settings) {
  const number = (id) => (settings[id] === "" ? null : Number(settings[id]));
  const system = settings.system.trim() ? [{ role: "system", text: settings.system.trim() }] : [];
  return {
    messages: [...system, ...messages].map(toApi),
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
    enable_thinking: JSON.parse(settings.thinking || "null"),
  };
}

// Returns the error that ended the reply, if any did.
async function receive(reply, request, onChunk) {
  const { signal } = inFlight.controller;
  let frame = 0;
  let restUntil = 0; // drawing takes at most a fifth of the time, however large a block grows
  const draw = () => {
    const start = performance.now();
    frame = start < restUntil ? requestAnimationFrame(draw) : 0;
    if (frame) return;
    follow(() => reply.render());
    showContext();
    restUntil = start + 5 * (performance.now() - start);
  };
  let failure;
  try {
    for await (const chunk of streamChat(request, signal)) {
      reply.add(chunk);
      onChunk();
      frame ||= requestAnimationFrame(draw);
    }
  } catch (error) {
    reply.ending = signal.aborted ? "stopped" : "unfinished";
    if (!signal.aborted) failure = error;
  }
  reply.ended = true;
  cancelAnimationFrame(frame);
  follow(() => reply.render());
  return failure;
}

function errorNote(error) {
  const cause = error instanceof TypeError ? "the connection to the server failed" : error.message;
  const advice = cause.includes("maximum context length")
    ? " To go on, send less, edit an earlier message, or start a new chat."
    : "";
  const text = `No whole reply: ${cause}.${advice}`;
  return element("p", { className: "error", role: "alert" }, [text]);
}

function giveBack({ text, files }) {
  byId("prompt").value = [text, byId("prompt").value].filter(Boolean).join("\n\n");
  attachments.giveBack(files);
}

// Asks `question` as message `index`. Where that would drop later turns, it goes on in a copy.
async function takeTurn(index, question) {
  const original = current;
  const before = original.messages;
  const asked = [...before.slice(0, index), question];
  const conversation = index + 2 < before.length ? newConversation() : original;
  conversation.settings = Object.fromEntries(SETTINGS.map((id) => [id, byId(id).value]));
  setCurrent(conversation);

  const reply = new Reply(() => askAgain(index));
  showMessages(asked, index);
  byId("messages").append(reply.node);
  reply.render();
  scrollToEnd();

  let timer = 0;
  const keep = () => {
    clearTimeout(timer);
    timer = 0;
    if (!reply.first && index < before.length) return; // an old reply yields only to a new one
    conversation.messages = [...asked, reply.message()];
    save(conversation, Boolean(reply.first) && !reply.ended);
  };
  inFlight.reply = reply;
  keep();
  const keepSoon = () => reply.first && (timer ||= setTimeout(keep, SAVE_MS));
  const failure = await receive(reply, requestFor(asked, conversation.settings), keepSoon);

  if (reply.first) {
    keep();
    if (failure) follow(() => reply.footer.before(errorNote(failure)));
    return;
  }
  // A turn with no reply at all is undone, and its message is given back to be sent again.
  if (original.messages !== before) save(Object.assign(original, { messages: before }));
  setCurrent(original);
  showMessages(before, index);
  if (question !== before[index]) giveBack(question);
  if (failure) byId("messages").append(element("article", {}, [errorNote(failure)]));
  scrollToEnd();
}

function occupy(task) {
  if (!isReady || inFlight) return;
  inFlight = { controller: new AbortController() };
  updateButtons();
  inFlight.done = task().finally(() => {
    inFlight = null;
    updateButtons();
    showContext();
  });
}

function askAgain(index, question = current.messages[index]) {
  if (byId("composer").reportValidity()) occupy(() => takeTurn(index, question));
}

async function send() {
  const text = byId("prompt").value;
  byId("prompt").value = "";
  const files = await attachments.takeFiles();
  if (files) await takeTurn(current.messages.length, { role: "user", text, files });
  else giveBack({ text, files: [] });
}

async function stop() {
  inFlight?.controller.abort();
  await inFlight?.done;
}

// `isUpdate` says that it is the same conversation, as another tab has left it.
function show(isUpdate) {
  if (isUpdate) {
    follow(() => showMessages(current.messages, 0));
  } else {
    for (const id of current.settings ? SETTINGS : []) byId(id).value = current.settings[id];
    showMessages(current.messages, 0);
    scrollToEnd();
  }
  showContext();
}

function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("show-settings").ariaExpanded = String(shown);
}

export function startChat() {
  attachments.startAttachments(showContext);
  const isBusy = () => inFlight !== null || document.querySelector(".editor") !== null;
  startConversations({ show, leave: stop, isBusy });
  followLateGrowth();
  const composer = byId("composer");
  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    if (byId("prompt").value.trim() || attachments.hasFiles()) occupy(send);
  });
  composer.addEventListener("invalid", () => showSettings(true), { capture: true });
  byId("prompt").addEventListener("keydown", submitOnEnter);
  byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
  byId("stop").addEventListener("click", () => {
    stop();
    byId("prompt").focus();
  });
}
