// Starts the page, follows the server's state, and asks for a key when it wants one.
import { getJson, getMetrics, hasKey, request, setKey } from "./api.js";
import { setModel, setReady, startChat } from "./chat.js";
import { byId } from "./dom.js";
import { showMetrics, showPlacement } from "./live.js";

const POLL_MS = 1000;

// Whether the model and its placement are on show. They change only when the server restarts, and
// the server logs each request for them.
let isDescribed = false;

function showState(state, text) {
  document.body.dataset.state = state;
  if (byId("status").textContent !== text) byId("status").textContent = text;
  setReady(state === "ready");
}

async function describe(metrics) {
  const [model] = (await getJson("v1/models")).data;
  setModel(model.max_model_len, (await getJson("props")).modalities.vision);
  showPlacement(await getJson("placement"), model, metrics);
  Object.assign(byId("model"), { textContent: model.id, className: "" });
  document.title = `${model.id} · Tessera`;
  isDescribed = true;
}

function showFailure(error) {
  isDescribed = false;
  if (error.status === 401) {
    showState("down", "Needs a key");
    byId("key-error").hidden = !hasKey();
    byId("key-dialog").showModal();
  } else if (error.status === 403) {
    showState("down", "Refused");
    Object.assign(byId("model"), { textContent: error.message, className: "error" });
  } else if (error.status === 503) {
    showState("busy", error.message.includes("loading") ? "Loading the model" : "Shutting down");
  } else {
    showState("down", "Unreachable");
  }
}

async function refresh() {
  try {
    const metrics = await getMetrics();
    showMetrics(metrics);
    await request("health");
    if (!isDescribed) await describe(metrics);
    showState("ready", "Ready");
  } catch (error) {
    showFailure(error);
  }
}

async function poll() {
  if (!document.hidden && !byId("key-dialog").open) await refresh();
  setTimeout(poll, POLL_MS);
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  event.target.reset();
  byId("key-dialog").close();
  refresh();
});
byId("base-url").textContent = new URL("v1", location.href).href;
startChat();
poll();
