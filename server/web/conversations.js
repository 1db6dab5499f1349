// The list of conversations, which of them is open, and keeping them: across reloads, beside other
// tabs, and in memory when the browser will not.
import { button, byId, element, updateChildren } from "./dom.js";
import { quoteFile } from "./files.js";
import { deleteChat, listChats, readChat, writeChat } from "./store.js";

const TITLE_CHARACTERS = 60;

const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

// A message is never changed, only replaced. The user's are {role, text, files}, and the model's
// {role, text, reasoning, figures, contextTokens}. `stored` are those of `revision`.
export const newConversation = (messages = []) => ({
  id: newId(),
  revision: 0,
  messages,
  stored: [],
});

export let current = newConversation();

const unsaved = new Set(); // conversations that the browser has refused to keep
const otherTabs = new BroadcastChannel("tessera");
let records = []; // of those that it keeps
let view; // {show(), leave(), isBusy()} of the open conversation
let turns = Promise.resolve();

// The storage is used by one task at a time, so each sees what the last has done.
function inTurn(task) {
  const done = turns.then(task);
  turns = done.catch(() => {});
  return done;
}

function notify(text) {
  byId("notice").textContent = text;
}

function warnUnsaved(error) {
  const [cause, remedy] =
    error.name === "QuotaExceededError"
      ? ["This browser's storage is full", "Delete others"]
      : ["This browser refuses to store data", "Allow this site to keep data"];
  notify(
    `${cause}, so conversations marked “not saved” last only until the tab is closed or ` +
      `reloaded. ${remedy}, or download them from the list.`,
  );
}

function titleOf([{ text, files }]) {
  const words = text.trim().slice(0, 1000).replace(/\s+/g, " ") || files[0].name;
  return [...words].slice(0, TITLE_CHARACTERS).join("");
}

function showAddress() {
  history.replaceState(null, "", current.revision > 0 ? `#${current.id}` : location.pathname);
}

async function write(conversation) {
  const { id, title, updated, settings, messages, stored } = conversation;
  const revision = conversation.revision + 1;
  if (await writeChat({ id, revision, title, updated, settings }, messages, stored)) {
    Object.assign(conversation, { revision, stored: messages });
  } else {
    await write(Object.assign(conversation, { id: newId(), revision: 0 }));
    notify("Another tab has changed this conversation, so this one goes on as a copy.");
  }
}

async function store(conversation, isQuiet) {
  if (conversation.isDeleted) return;
  try {
    if (conversation.messages.length > 0) {
      conversation.title = titleOf(conversation.messages);
      await write(conversation);
    } else if (conversation.revision > 0) {
      await withdraw(conversation);
    }
    if (unsaved.delete(conversation) && unsaved.size === 0) notify("");
    if (!isQuiet) otherTabs.postMessage("changed");
  } catch (error) {
    unsaved.add(conversation);
    warnUnsaved(error);
  }
  showAddress();
  await refreshList();
}

// Its only turn has failed. What another tab has added meanwhile stays.
async function withdraw(conversation) {
  const { id, revision } = conversation;
  if ((await readChat(id))?.revision === revision) await deleteChat(id);
  Object.assign(conversation, { id: newId(), revision: 0 });
}

// Other tabs are not told of a quiet save, as they would read all of it again.
export function save(conversation, isQuiet) {
  conversation.updated = Date.now();
  return inTurn(() => store(conversation, isQuiet));
}

const inMemory = (id) => [current, ...unsaved].find((each) => each.id === id);
const find = (id) => inMemory(id) ?? load(id);

async function load(id) {
  const found = await readChat(id).catch(() => undefined);
  return found && { ...found, stored: found.messages };
}

export function setCurrent(conversation) {
  current = conversation;
  showAddress();
  showList();
}

function showDrawer(shown) {
  byId("show-chats").ariaExpanded = String(shown);
}

// With no id, a new one.
async function open(id) {
  showDrawer(false);
  if (id === current.id) return;
  await view.leave();
  const found = id && (await inTurn(() => find(id)));
  if (unsaved.size === 0) notify(id && !found ? "This browser has no such conversation." : "");
  setCurrent(found || newConversation());
  view.show();
}

async function remove(id, title) {
  if (!confirm(`Delete “${title}”?`)) return;
  const held = inMemory(id);
  if (held) held.isDeleted = true;
  if (held === current) await open();
  await inTurn(async () => {
    if (unsaved.delete(held) && unsaved.size === 0) notify("");
    if (held?.revision !== 0) {
      await deleteChat(id).catch((error) => notify(`It was not deleted: ${error.message}`));
    }
    otherTabs.postMessage("changed");
    for (const waiting of [...unsaved]) await store(waiting); // there may be room now
    await refreshList();
  });
}

async function download(id) {
  const { messages, settings } = await inTurn(() => find(id));
  const quote = (file) => (file.url ? `![image](${file.url})` : quoteFile(file));
  const parts = messages.flatMap(({ role, text, files = [] }) => [
    role === "user" ? "## User" : "## Assistant",
    ...files.map(quote),
    text,
  ]);
  if (settings?.system) parts.unshift("## System", settings.system);
  const href = URL.createObjectURL(new Blob([parts.join("\n\n"), "\n"], { type: "text/markdown" }));
  element("a", { href, download: `chat-${id}.md` }).click();
  URL.revokeObjectURL(href);
}

function row(record) {
  const { id, title } = record;
  const label = [title, ...(unsaved.has(record) ? [element("small", {}, ["not saved"])] : [])];
  const onclick = () => open(id);
  const named = (name) => ({ className: name.toLowerCase(), title: name, ariaLabel: name });
  return element("li", { id: `chat-${id}`, ariaCurrent: String(id === current.id) }, [
    element("button", { className: "open", type: "button", title, onclick }, label),
    button("↓", () => download(id), named("Download")),
    button("×", () => remove(id, title), named("Delete")),
  ]);
}

function showList() {
  const byIds = new Map([...records, ...unsaved].map((each) => [each.id, each]));
  const newestFirst = [...byIds.values()].sort((a, b) => b.updated - a.updated);
  updateChildren(byId("chat-list"), newestFirst.map(row));
}

async function refreshList() {
  records = await listChats().catch((error) => (warnUnsaved(error), []));
  showList();
}

// Shows what another tab has done to the open conversation, unless that would undo work here.
async function followOtherTab() {
  await refreshList();
  const shown = current;
  const record = records.find((each) => each.id === shown.id);
  if (shown.revision === 0 || record?.revision === shown.revision) return;
  if (!record) return notify("Another tab has deleted this conversation. Going on keeps it again.");
  const newer = await load(shown.id);
  const isClean = shown.messages === shown.stored && !view.isBusy();
  if (newer && shown === current && isClean) {
    setCurrent(newer);
    view.show(true);
  }
}

export function startConversations(chatView) {
  view = chatView;
  otherTabs.onmessage = () => inTurn(followOtherTab);
  addEventListener("hashchange", () => open(location.hash.slice(1)));
  addEventListener("beforeunload", (event) => unsaved.size > 0 && event.preventDefault());
  byId("new-chat").addEventListener("click", () => open().then(() => byId("prompt").focus()));
  byId("show-chats").addEventListener("click", ({ target }) => {
    showDrawer(target.ariaExpanded !== "true");
  });
  if (location.hash) open(location.hash.slice(1));
  inTurn(refreshList);
}
