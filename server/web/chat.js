// The conversation: sends a message, and shows the reply as it streams.
import { streamChat } from "./api.js";
import { byId, element, formatRate, plural, updateChildren } from "./dom.js";
import { giveBack, hasImages, startImages, takeImages } from "./images.js";
import { renderMarkdown } from "./markdown.js";

const NOTICE_MS = 3000;

function copyButton(getText) {
  const button = element("button", { className: "copy", type: "button", hidden: true }, ["Copy"]);
  button.addEventListener("click", async () => {
    const written = navigator.clipboard.writeText(getText());
    button.textContent = await written.then(() => "Copied", () => "Not allowed");
    setTimeout(() => (button.textContent = "Copy"), NOTICE_MS);
  });
  return button;
}

class Reply {
  reasoning = "";
  content = "";
  usage = null;
  ending = ""; // why it ended early
  ended = false;
  sentAt = performance.now();
  first = null; // {at, tokens} of the first chunk
  last = null;

  summary = element("summary");
  thoughts = element("div");
  fold = element("details", { className: "reasoning", hidden: true }, [
    this.summary,
    this.thoughts,
  ]);
  answer = element("div", { className: "answer" });
  figures = element("span", {}, ["Waiting for the first token"]);
  copy = copyButton(() => this.content.trim());
  footer = element("footer", {}, [this.figures, this.copy]);
  node = element("article", { className: "assistant", ariaBusy: "true" }, [
    this.fold,
    this.answer,
    this.footer,
  ]);

  add(chunk) {
    const { delta, finish_reason } = chunk.choices[0] ?? {};
    this.reasoning += delta?.reasoning ?? delta?.reasoning_content ?? "";
    this.content += delta?.content ?? "";
    if (finish_reason === "length") this.ending = "cut off at the token limit";
    this.usage = chunk.usage ?? this.usage;
    if (delta) {
      this.last = { at: performance.now(), tokens: this.usage.completion_tokens };
      this.first ??= this.last;
    }
  }

  // The first token comes with the prompt, so it does not count towards the speed.
  describe() {
    const { first, last } = this;
    if (!first) return [];
    const cached = this.usage.prompt_tokens_details?.cached_tokens;
    const rate = (1000 * (last.tokens - first.tokens)) / (last.at - first.at);
    return [
      rate > 0 && Number.isFinite(rate) && `${formatRate(rate)} tok/s`,
      plural(last.tokens, "token"),
      `first after ${((first.at - this.sentAt) / 1000).toFixed(2)} s`,
      cached && `${plural(cached, "prompt token")} cached`,
    ];
  }

  render() {
    this.fold.hidden = this.reasoning.trim() === "";
    this.summary.textContent = this.content || this.ended ? "Reasoning" : "Thinking…";
    updateChildren(this.thoughts, renderMarkdown(this.reasoning));
    updateChildren(this.answer, renderMarkdown(this.content));
    this.figures.textContent = [...this.describe(), this.ending].filter(Boolean).join(" · ");
    // Browsers have a clipboard only for pages from localhost, or over HTTPS.
    this.copy.hidden = !(this.ended && this.content && navigator.clipboard);
    this.node.ariaBusy = String(!this.ended);
  }
}

let history = [];
let inFlight = null; // the AbortController of the reply that streams
let isReady = false;

function updateButtons() {
  byId("send").hidden = inFlight !== null;
  byId("send").disabled = !isReady;
  byId("stop").hidden = inFlight === null;
}

export function setReady(ready) {
  isReady = ready;
  updateButtons();
}

// Keeps the end in view, unless the reader has scrolled away from it.
function follow(change) {
  const scroller = byId("scroller");
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 48;
  change();
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

// A setting that is left empty is null, which the server takes as absent.
function requestFor(messages) {
  const number = (id) => (byId(id).value === "" ? null : Number(byId(id).value));
  const system = byId("system").value.trim();
  return {
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
    enable_thinking: JSON.parse(byId("thinking").value || "null"),
  };
}

async function receive(reply, messages, signal) {
  let frame = 0;
  const draw = () => {
    frame = 0;
    follow(() => reply.render());
  };
  try {
    for await (const chunk of streamChat(requestFor(messages), signal)) {
      reply.add(chunk);
      frame ||= requestAnimationFrame(draw);
    }
  } catch (error) {
    if (signal.aborted) reply.ending = "stopped";
    else follow(() => reply.footer.before(errorNote(error)));
  }
  reply.ended = true;
  cancelAnimationFrame(frame);
  draw();
}

function errorNote(error) {
  const cause = error instanceof TypeError ? "the connection to the server failed" : error.message;
  return element("p", { className: "error", role: "alert" }, [`No whole reply: ${cause}.`]);
}

function contentOf(images, text) {
  const parts = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return parts.length > 0 ? [...parts, { type: "text", text }] : text;
}

async function send() {
  const prompt = byId("prompt");
  const text = prompt.value;
  const conversation = history; // "New chat" may replace it meanwhile
  prompt.value = "";
  inFlight = new AbortController();
  updateButtons();

  const images = await takeImages();
  const question = { role: "user", content: contentOf(images, text) };
  const shown = element("article", { className: "user" }, [...images.map((i) => i.picture), text]);
  const reply = new Reply();
  byId("messages").append(shown, reply.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;

  await receive(reply, [...conversation, question], inFlight.signal);
  // A turn with no reply at all is left out, and its message is given back to be sent again.
  const answer = { role: "assistant", content: reply.content.trim() };
  if (reply.first) {
    conversation.push(question, answer);
  } else if (conversation === history) {
    prompt.value ||= text;
    giveBack(images);
  }
  inFlight = null;
  updateButtons();
}

function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("show-settings").ariaExpanded = String(shown);
}

export function startChat() {
  startImages();
  const composer = byId("composer");
  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    if (isReady && !inFlight && (byId("prompt").value.trim() || hasImages())) send();
  });
  composer.addEventListener("invalid", () => showSettings(true), { capture: true });
  byId("prompt").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
  byId("stop").addEventListener("click", () => {
    inFlight?.abort();
    byId("prompt").focus();
  });
  byId("new-chat").addEventListener("click", () => {
    inFlight?.abort();
    history = [];
    byId("messages").replaceChildren();
    byId("prompt").focus();
  });
}
