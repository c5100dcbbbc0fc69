// Draws the profile in the page. Text from the data goes in through textContent alone, so it stays text.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const pes = new Map(data.pes.map((pe) => [pe.pe, pe]));
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((top, item) => Math.max(top, value(item)), 0);
const VERBS = ["put", "get", "atomic"];
const RAMP = [[240, 200, 70], [120, 198, 150], [40, 140, 175], [45, 70, 150], [30, 15, 70]];
const COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e6b800", "#7a8591"];
const BUSY = "#e4e8ec";
// The most PEs that the heat map shows after a click.
const ZOOM = 32;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${Number(value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0))}${units[unit]}`;
}
const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const count = (value) => scaled(value, 1000, ["", " k", " M", " G", " T"]);
const time = (ns) => scaled(ns, 1000, [" ns", " µs", " ms", " s"]);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const some = (names) => names.slice(0, 8).join(", ") + (names.length > 8 ? ` and ${names.length - 8} more` : "");

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

// Each column is [title, value of a row, format]. One with a format gets bars.
function table(id, rows, columns) {
  byId(id).replaceChildren();
  const head = add(byId(id), "tr");
  columns.forEach(([title]) => add(head, "th", title));
  const tops = columns.map(([, value, format]) => format && most(rows, value));
  for (const row of rows) {
    const line = add(byId(id), "tr");
    columns.forEach(([, value, format], column) => {
      const cell = add(line, "td", format ? format(value(row)) : value(row));
      if (tops[column]) {
        cell.className = "bar";
        cell.style.setProperty("--share", percent(value(row) / tops[column]));
      }
    });
  }
  if (!rows.length) add(add(byId(id), "tr"), "td", "None recorded");
}

// Sizes a canvas, and has `describe(x, y)` give the text under the pointer.
function surface(id, width, height, describe) {
  const canvas = byId(id), tip = byId("tip"), ratio = window.devicePixelRatio;
  Object.assign(canvas, { width: width * ratio, height: height * ratio });
  canvas.style.width = `${width}px`;
  canvas.locate = (event) => [event.offsetX, event.offsetY].map((at) => (at * width) / canvas.clientWidth);
  canvas.onmousemove = (event) => {
    tip.textContent = describe(...canvas.locate(event)) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
  };
  canvas.onmouseleave = () => (tip.hidden = true);
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
  pen.box = (colour, ...place) => Object.assign(pen, { fillStyle: colour }).fillRect(...place);
  pen.label = (text, x, y, textAlign = "center", fillStyle = "#566370") =>
    Object.assign(pen, { textAlign, fillStyle }).fillText(text, x, y);
  return pen;
}

// The places among `span` PEs that get a label.
function ticks(span) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(span / 16)));
  return Array.from({ length: Math.ceil(span / step) }, (_, index) => index * step);
}

function shade(share) {
  const at = share * (RAMP.length - 1), low = Math.min(Math.floor(at), RAMP.length - 2);
  return `rgb(${RAMP[low].map((from, part) => from + (RAMP[low + 1][part] - from) * (at - low))})`;
}

function drawMap(view = { from: 0, to: 0, span: data.npes }) {
  const [LEFT, TOP, SIDE] = [52, 42, 512], cell = SIDE / view.span;
  const measure = Number(byId("measure").value), verbs = byId("verb").value.split(",");
  const total = (peer, part) => sum(verbs, (verb) => peer[1 + 2 * verb + part]);
  const format = measure ? bytes : count;
  const pairs = data.pes
    .flatMap((pe) => pe.peers.map((peer) => ({ from: pe.pe, to: peer[0], peer, value: total(peer, measure) })))
    .filter((pair) => pair.value > 0)
    .sort((a, b) => b.value - a.value);
  const log = byId("scale").value === "log", stretch = log ? Math.log : (value) => value;
  const high = pairs[0]?.value ?? 0;
  // A log scale spans at least a factor of ten, so that near-equal pairs look alike.
  const low = log ? Math.min(pairs.at(-1)?.value ?? 0, high / 10) : 0;
  const pairAt = (x, y) => {
    const [row, column] = [y - TOP, x - LEFT].map((at) => Math.floor(at / cell));
    return Math.min(row, column) >= 0 && Math.max(row, column) < view.span ? [view.from + row, view.to + column] : [];
  };
  const pen = surface("map", LEFT + SIDE + 8, TOP + SIDE + 2, (x, y) => {
    const [from, to] = pairAt(x, y), peer = pes.get(from)?.peers.find((each) => each[0] === to);
    const line = (verb, index) => `${verb}s: ${count(peer[1 + 2 * index])}, ${bytes(peer[2 + 2 * index])}`;
    return from === undefined ? "" : [`PE ${from} → PE ${to}`, ...(peer ? VERBS.map(line) : ["nothing"])].join("\n");
  });
  pen.box("#f6f8fa", LEFT, TOP, SIDE, SIDE);
  const size = cell >= 8 ? cell - 1 : Math.max(cell, 1);
  // The heaviest go last, to stay visible where PEs share a pixel.
  for (const { from, to, value } of [...pairs].reverse()) {
    const [x, y] = [(to - view.to) * cell, (from - view.from) * cell];
    if (Math.min(x, y) < 0 || Math.max(x, y) > SIDE - cell / 2) continue;
    const share = (stretch(value) - stretch(low)) / (stretch(high) - stretch(low));
    pen.box(shade(share), LEFT + x, TOP + y, size, size);
    if (cell >= 60) pen.label(format(value), LEFT + x + cell / 2, TOP + y + cell / 2, "center", share > 0.4 ? "#fff" : "#000");
  }
  for (const tick of ticks(view.span)) {
    pen.label(view.to + tick, LEFT + (tick + 0.5) * cell, TOP - 9);
    pen.label(view.from + tick, LEFT - 6, TOP + (tick + 0.5) * cell, "right");
  }
  pen.label("Target PE", LEFT + SIDE / 2, 14);
  pen.rotate(-Math.PI / 2);
  pen.label("Calling PE", -TOP - SIDE / 2, 8);
  byId("least").textContent = format(Math.round(low));
  byId("most").textContent = format(high);
  byId("ramp").style.background = `linear-gradient(to right, ${RAMP.map((colour) => `rgb(${colour})`)})`;
  byId("hint").textContent = view.span > ZOOM ? "Click to zoom in." : "";
  byId("whole").hidden = view.span === data.npes;
  byId("whole").onclick = () => drawMap();
  byId("controls").onchange = () => drawMap(view);
  byId("map").onclick = (event) => {
    const around = (pe) => Math.max(0, Math.min(pe - ZOOM / 2, data.npes - ZOOM));
    const [from, to] = pairAt(...byId("map").locate(event)).map(around);
    if (from !== undefined && data.npes > ZOOM) drawMap({ from, to, span: ZOOM });
  };
  table("pairs", pairs.slice(0, 4), [
    ["Heaviest pairs", (pair) => `PE ${pair.from} → PE ${pair.to}`],
    ["Operations", (pair) => total(pair.peer, 0), count],
    ["Bytes", (pair) => total(pair.peer, 1), bytes],
  ]);
}

// Groups what `items` gives for each PE by name. Each item gains its PE.
function byName(items) {
  const groups = new Map();
  for (const pe of data.pes) {
    for (const item of items(pe)) {
      if (!groups.has(item.name)) groups.set(item.name, []);
      groups.get(item.name).push({ ...item, pe: pe.pe });
    }
  }
  return [...groups].map(([name, each]) => ({ name, each, total: (field) => sum(each, (item) => item[field]) }));
}

const waited = (pe) => sum(pe.calls, (call) => call.ns);

function drawWaits(calls) {
  const [LEFT, TOP, WIDTH, HEIGHT] = [64, 10, 512, 220], step = WIDTH / data.npes;
  const named = calls.slice(0, COLOURS.length - 1).map((call) => call.name), key = [...named, "other calls"];
  const top = most(data.pes, (pe) => Math.max(pe.recorded_ns, waited(pe))) || 1;
  const parts = (pe) =>
    key.map((name) => sum(pe.calls, (call) => ((named.includes(call.name) ? call.name : key.at(-1)) === name ? call.ns : 0)));
  const pen = surface("waits", LEFT + WIDTH + 8, TOP + HEIGHT + 36, (x) => {
    const pe = pes.get(Math.floor((x - LEFT) / step));
    return pe && [`PE ${pe.pe} on ${pe.host}`, ...parts(pe).map((ns, part) => `${key[part]}: ${time(ns)}`)].join("\n");
  });
  for (const pe of data.pes) {
    const width = step >= 6 ? step * 0.85 : step, x = LEFT + pe.pe * step + (step - width) / 2;
    let y = TOP + HEIGHT;
    const stack = (colour, ns) => pen.box(colour, x, (y -= (HEIGHT * ns) / top), width, (HEIGHT * ns) / top);
    parts(pe).forEach((ns, part) => stack(COLOURS[part], ns));
    stack(BUSY, Math.max(0, pe.recorded_ns - waited(pe)));
  }
  ticks(data.npes).forEach((pe) => pen.label(pe, LEFT + (pe + 0.5) * step, TOP + HEIGHT + 12));
  [0, 0.25, 0.5, 0.75, 1].forEach((share) => pen.label(time(top * share), LEFT - 6, TOP + HEIGHT * (1 - share), "right"));
  pen.label("PE", LEFT + WIDTH / 2, TOP + HEIGHT + 28);
  [...key.slice(0, calls.length).map((name, part) => [name, COLOURS[part]]), ["not waiting", BUSY]].forEach(([name, colour]) => {
    const entry = add(byId("key"), "span");
    add(entry, "i").style.background = colour;
    entry.append(name);
  });
}

function showWaits() {
  const calls = byName((pe) => pe.calls).sort((a, b) => b.total("ns") - a.total("ns"));
  const recorded = sum(data.pes, (pe) => pe.recorded_ns) || 1;
  drawWaits(calls);
  table("calls", calls, [
    ["Call", (call) => call.name],
    ["Calls", (call) => count(call.total("count"))],
    ["Share", (call) => call.total("ns") / recorded, percent],
    ["Mean", (call) => time(call.total("ns") / (call.total("count") || 1))],
    ["Longest", (call) => time(most(call.each, (each) => each.longest_ns))],
    ["Waits least", (call) => `PE ${call.each.reduce((a, b) => (b.ns < a.ns ? b : a)).pe}`],
    ["Bytes", (call) => (call.total("bytes") ? bytes(call.total("bytes")) : "")],
  ]);
  const named = (site) => ({ ...site, name: `${site.name} at ${site.site || "an unknown place"}` });
  const sites = byName((pe) => (pe.call_sites ?? []).map(named)).sort((a, b) => b.total("ns") - a.total("ns"));
  table("sites", sites, [
    ["Call", (site) => site.name],
    ["Calls", (site) => count(site.total("count"))],
    ["Share", (site) => site.total("ns") / recorded, percent],
    ["Longest", (site) => time(most(site.each, (each) => each.longest_ns))],
  ]);
  const order = data.pes.filter((pe) => pe.barrier_ns > 0 || !pe.finished).sort((a, b) => a.barrier_ns - b.barrier_ns);
  if (order[0]?.barrier_ns < order.at(-1)?.barrier_ns) {
    const next = order.slice(1, 4).map((pe) => `PE ${pe.pe} (${time(pe.barrier_ns)})`).join(", ");
    add(byId("late"), "strong", `PE ${order[0].pe} is latest to barriers`);
    byId("late").append(`: it waits ${time(order[0].barrier_ns)} in them, against ${time(order.at(-1).barrier_ns)}`);
    byId("late").append(` on PE ${order.at(-1).pe}. Next come ${next}.`);
  }
}

function showVolumes() {
  const range = ({ min, max }) => (min === max ? bytes(min) : `${bytes(min)} to under ${bytes(max + 1)}`);
  table("sizes", data.sizes, [
    ["Size", range],
    ...["Puts", "Gets", "Atomics"].map((title, verb) => [title, (size) => size[VERBS[verb]].operations, count]),
    ["Bytes", (size) => sum(VERBS, (verb) => size[verb].bytes), bytes],
  ]);
  table("transports", data.transports, [
    ["Transport", (each) => each.name],
    ["Operations", (each) => each.operations, count],
    ["Bytes", (each) => each.bytes, bytes],
  ]);
  const rails = byName((pe) => pe.rails.map((rail, index) => ({ ...rail, name: `${index}: ${rail.name}` })));
  byId("rails").hidden = !rails.length;
  table("rails", rails, [
    ["Rail", (rail) => rail.name],
    ["PEs", (rail) => rail.each.length],
    ["Bytes, with headers and collectives", (rail) => rail.total("bytes"), bytes],
  ]);
}

function showRun() {
  const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const hosts = new Set(data.pes.map((pe) => pe.host)).size;
  document.title = `${data.command[0]?.split("/").at(-1) ?? ""} · Oneside profile`;
  byId("command").textContent = data.command.map(quote).join(" ");
  byId("facts").textContent = [
    `${data.npes} PE${data.npes === 1 ? "" : "s"} on ${hosts} host${hosts === 1 ? "" : "s"}`,
    `${time(most(data.pes, (pe) => pe.recorded_ns))} recorded`,
    new Date(data.started_unix_ms).toLocaleString(),
    data.library,
  ].join(" · ");
  const missing = data.npes - data.pes.length;
  const stuck = byName((pe) => pe.unfinished_calls.map((name) => ({ name })));
  byId("failure").hidden = !missing && data.pes.every((pe) => pe.finished);
  byId("failure").textContent = [
    "The job did not finish. This is what it had recorded.",
    missing ? `The folder has no record from ${missing} of the PEs.` : "",
    ...stuck.map((call) => `Still in ${call.name}: PE ${some(call.each.map((each) => each.pe))}.`),
  ].join(" ");
}

showRun();
drawMap();
showWaits();
showVolumes();
