// Conversations in the browser's IndexedDB. "chats" has {id, revision, title, updated, settings}
// for each, and "messages" has their messages by [id, index], so that a save writes only the new.

const VERSION = 1;

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database = null;

async function openDatabase() {
  // Servers behind one proxy differ only in their paths.
  const request = indexedDB.open(`tessera ${new URL(".", location.href).pathname}`, VERSION);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("chats", { keyPath: "id" });
    request.result.createObjectStore("messages");
  };
  const opened = await resultOf(request);
  opened.onclose = opened.onversionchange = () => {
    opened.close();
    database = null;
  };
  return opened;
}

// Does all of `work`, or none.
async function transact(mode, work) {
  database ??= await openDatabase();
  const transaction = database.transaction(["chats", "messages"], mode);
  const ended = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("the write was given up"));
  });
  const working = work(transaction.objectStore("chats"), transaction.objectStore("messages"));
  working.catch(() => transaction.error || transaction.abort());
  return (await Promise.all([working, ended]))[0];
}

const messagesOf = (id, first = 0) => IDBKeyRange.bound([id, first], [id, Infinity]);

export const listChats = () => transact("readonly", (chats) => resultOf(chats.getAll()));

// Undefined if there is none.
export const readChat = (id) =>
  transact("readonly", async (chats, messages) => {
    const record = await resultOf(chats.get(id));
    return record && { ...record, messages: await resultOf(messages.getAll(messagesOf(id))) };
  });

// Writes revision `record.revision` over the one before, whose messages are `stored`. False, with
// nothing written, if another tab has got there first.
export const writeChat = (record, all, stored) =>
  transact("readwrite", async (chats, messages) => {
    const old = await resultOf(chats.get(record.id));
    if (old && old.revision !== record.revision - 1) return false;
    chats.put(record);
    all.forEach((message, i) => {
      if (!old || message !== stored[i]) messages.put(message, [record.id, i]);
    });
    messages.delete(messagesOf(record.id, all.length));
    return true;
  });

export const deleteChat = (id) =>
  transact("readwrite", async (chats, messages) => {
    chats.delete(id);
    messages.delete(messagesOf(id));
  });
