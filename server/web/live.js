// The view of the server: its throughput, queue, caches and placement.
import { byId, element, formatCount, formatRate, formatWait, plural } from "./dom.js";

const CHART = { seconds: 59, height: 20 }; // the charts' viewBox

// A counter's rate, as a number and a chart.
class Rate {
  previous = null;
  points = [];

  constructor(name, metric) {
    this.name = name;
    this.metric = metric;
  }

  add(metrics, now) {
    const count = metrics[this.metric];
    if (this.previous && count >= this.previous.count) {
      const rate = (count - this.previous.count) / (now - this.previous.now);
      this.points = this.points.filter((point) => now - point.now <= CHART.seconds);
      this.points.push({ now, rate });
      this.draw(now, rate);
    }
    this.previous = { count, now };
  }

  // Over the last few seconds, as one step may take more than one.
  recent() {
    const points = this.points.slice(-5);
    return points.reduce((sum, point) => sum + point.rate, 0) / points.length;
  }

  draw(now, rate) {
    const peak = Math.max(1, ...this.points.map((point) => point.rate));
    const line = this.points.map((point) => [
      CHART.seconds - (now - point.now),
      CHART.height * (1 - point.rate / peak),
    ]);
    const [area, outline] = byId(`${this.name}-chart`).children;
    const floor = [[CHART.seconds, CHART.height], [line[0][0], CHART.height]];
    outline.setAttribute("points", line.join(" "));
    area.setAttribute("points", [...line, ...floor].join(" "));
    byId(`${this.name}-rate`).textContent = formatRate(rate);
  }
}

const promptRate = new Rate("prompt", "vllm:prompt_tokens_total");
const rates = [new Rate("generation", "vllm:generation_tokens_total"), promptRate];

const percent = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : "–");

function formatBytes(bytes) {
  const [unit, name] = bytes < 2 ** 30 ? [2 ** 20, "MiB"] : [2 ** 30, "GiB"];
  return `${(bytes / unit).toFixed(1)} ${name}`;
}

function showGauge(id, share) {
  byId(id).textContent = percent(share);
  byId(`${id}-bar`).value = Number.isFinite(share) ? share : 0;
}

function showPending(tokens) {
  const seconds = tokens / promptRate.recent();
  byId("pending").textContent = formatCount(tokens);
  byId("pending-wait").textContent =
    tokens > 0 && Number.isFinite(seconds) ? `, about ${formatWait(seconds)}` : "";
}

export function showMetrics(metrics) {
  for (const rate of rates) rate.add(metrics, performance.now() / 1000);
  showPending(metrics.tessera_prompt_tokens_pending ?? 0);
  byId("running").textContent = metrics["vllm:num_requests_running"];
  byId("waiting").textContent = metrics["vllm:num_requests_waiting"];
  showGauge("kv", metrics["vllm:kv_cache_usage_perc"]);
  const hits = metrics["vllm:prefix_cache_hits_total"];
  showGauge("hits", hits / metrics["vllm:prefix_cache_queries_total"]);
}

function nodeTile(node, placement, mostBytes) {
  const holds = [
    placement.replicas > 1 && `replica ${node.replica}`,
    placement.placement === "layer" &&
      `layers ${node.first_layer}–${node.first_layer + node.layers - 1}`,
  ];
  const lines = [plural(node.threads, "thread"), formatBytes(node.weight_bytes), ...holds];
  return element("div", { className: "node" }, [
    element("b", {}, [`Node ${node.node}`]),
    ...lines.filter(Boolean).map((line) => element("span", {}, [line])),
    element("progress", { max: mostBytes, value: node.weight_bytes, ariaLabel: "Weights" }),
  ]);
}

export function showPlacement(placement, model, metrics) {
  const facts = {
    Strategy: placement.placement,
    Kernels: placement.kernels,
    Replicas: placement.replicas,
    Context: plural(model.max_model_len, "token"),
    "Pages on their node": percent(metrics.tessera_numa_local_ratio),
  };
  byId("facts").replaceChildren(
    ...Object.entries(facts).flatMap(([name, value]) => [
      element("dt", {}, [name]),
      element("dd", {}, [String(value)]),
    ]),
  );

  const mostBytes = Math.max(1, ...placement.nodes.map((node) => node.weight_bytes));
  const socketView = (socket) => {
    const nodes = placement.nodes.filter((node) => node.socket === socket);
    return element("div", { className: "socket" }, [
      element("h3", {}, [`Socket ${socket}`]),
      ...nodes.map((node) => nodeTile(node, placement, mostBytes)),
    ]);
  };
  const sockets = new Set(placement.nodes.map((node) => node.socket));
  byId("sockets").replaceChildren(...[...sockets].map(socketView));
}
