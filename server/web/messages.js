// How a message looks: the user's, which can be edited, and the model's, which may still stream.
import { button, element, formatCount, formatRate, formatWait, plural } from "./dom.js";
import { pictureOf } from "./files.js";
import { MarkdownStream } from "./markdown.js";

const NOTICE_MS = 3000;
const PREVIEW_CHARACTERS = 20_000;

export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

function fileView(file) {
  if (file.url) return pictureOf(file);
  const more = file.text.length > PREVIEW_CHARACTERS ? "\n… (the model gets all of it)" : "";
  return element("details", { className: "file" }, [
    element("summary", {}, [file.name]),
    element("pre", {}, [element("code", {}, [file.text.slice(0, PREVIEW_CHARACTERS), more])]),
  ]);
}

function editor(message, onSend, onCancel) {
  const box = element("textarea", { value: message.text, ariaLabel: "Message" });
  box.onkeydown = (event) => (event.key === "Escape" ? onCancel() : submitOnEnter(event));
  const onsubmit = (event) => {
    event.preventDefault();
    if (box.value.trim() || message.files.length > 0) onSend({ ...message, text: box.value });
  };
  return element("form", { className: "editor", onsubmit }, [
    box,
    button("Cancel", onCancel),
    element("button", { className: "primary again" }, ["Send"]),
  ]);
}

export function questionView(message, onEdit) {
  const edit = () => {
    const form = editor(message, onEdit, () => form.replaceWith(tools));
    tools.replaceWith(form);
    form.firstChild.focus();
  };
  const tools = element("div", { className: "tools" }, [
    button("Edit", edit, { className: "edit again" }),
  ]);
  const bubble = element("article", { className: "user" }, [
    ...message.files.map(fileView),
    message.text,
  ]);
  return element("div", { className: "question" }, [bubble, tools]);
}

function copyButton(getText) {
  const copy = async () => {
    const written = navigator.clipboard.writeText(getText());
    node.textContent = await written.then(() => "Copied", () => "Not allowed");
    setTimeout(() => (node.textContent = "Copy"), NOTICE_MS);
  };
  const node = button("Copy", copy, { className: "copy", hidden: true });
  return node;
}

function describeProgress({ total, cache, processed, time_ms }) {
  const rate = (1000 * (processed - cache)) / time_ms;
  return [
    `Reading the prompt: ${formatCount(processed)} of ${plural(total, "token")}`,
    cache > 0 && `${formatCount(cache)} cached`,
    rate > 0 && processed < total && `about ${formatWait((total - processed) / rate)} left`,
  ];
}

export class Reply {
  reasoning = "";
  content = "";
  usage = null;
  progress = null; // through the prompt
  ending = ""; // why it ended early
  ended = false;
  sentAt = performance.now();
  first = null; // {at, tokens} of the first chunk
  last = null;

  summary = element("summary");
  thoughts = new MarkdownStream(element("div"));
  fold = element("details", { className: "reasoning", hidden: true }, [
    this.summary,
    this.thoughts.node,
  ]);
  answer = new MarkdownStream(element("div", { className: "answer" }));
  bar = element("progress", { ariaLabel: "The prompt" });
  figures = element("span");
  copy = copyButton(() => this.content.trim());
  footer = element("footer", {}, [this.figures, this.copy]);
  node = element("article", { className: "assistant" }, [this.fold, this.answer.node, this.footer]);

  constructor(onRegenerate) {
    this.footer.append(button("Regenerate", onRegenerate, { className: "regenerate again" }));
  }

  restore({ text, reasoning, figures }) {
    this.append(reasoning, text);
    Object.assign(this, { ending: figures, ended: true });
    this.render();
    return this;
  }

  append(reasoning, content) {
    this.reasoning += reasoning;
    this.content += content;
    this.thoughts.append(reasoning);
    this.answer.append(content);
    if (/\S/.test(reasoning)) this.fold.hidden = false;
  }

  add(chunk) {
    const { delta, finish_reason } = chunk.choices[0] ?? {};
    this.append(delta?.reasoning ?? delta?.reasoning_content ?? "", delta?.content ?? "");
    if (finish_reason === "length") this.ending = "cut off at the token limit";
    this.progress = chunk.prompt_progress ?? this.progress;
    this.usage = chunk.usage ?? this.usage;
    if (delta && this.usage?.completion_tokens > 0) {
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

  // Reasoning is not sent back, so it leaves the context when the reply ends.
  contextTokens() {
    if (!this.usage?.prompt_tokens) return this.progress?.total ?? 0;
    const { prompt_tokens, completion_tokens, completion_tokens_details: details } = this.usage;
    const dropped = this.ended ? (details?.reasoning_tokens ?? 0) : 0;
    return prompt_tokens + completion_tokens - dropped;
  }

  // As it is kept. If it has not ended, that is what a reload would leave of it.
  message() {
    const figures = [...this.describe(), this.ended ? this.ending : "unfinished"];
    return {
      role: "assistant",
      text: this.content.trim(),
      reasoning: this.reasoning,
      figures: figures.filter(Boolean).join(" · "),
      contextTokens: this.contextTokens(),
    };
  }

  render() {
    const { progress, ended } = this;
    const waits = !this.first && !ended;
    this.summary.textContent = this.content || ended ? "Reasoning" : "Thinking…";
    this.thoughts.draw(ended);
    this.answer.draw(ended);
    if (waits && progress) {
      Object.assign(this.bar, { max: progress.total, value: progress.processed });
      this.footer.before(this.bar);
    } else {
      this.bar.remove();
    }
    const waiting = progress ? describeProgress(progress) : ["Waiting for the server"];
    const figures = waits ? waiting : [...this.describe(), this.ending];
    this.figures.textContent = figures.filter(Boolean).join(" · ");
    // Browsers have a clipboard only for pages from localhost, or over HTTPS.
    this.copy.hidden = !(ended && this.content && navigator.clipboard);
    this.node.ariaBusy = String(!ended);
  }
}
