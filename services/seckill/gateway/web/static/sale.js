// Draws the sale page from the client's state. All that comes from the server is written as text, never as markup.

import { SaleClient } from "./client.js";

const PHASES = {
  Scheduled: { label: "Coming soon", button: "Not open yet" },
  Open: { label: "On sale now", button: "Buy now" },
  Paused: { label: "Paused", button: "Paused" },
  SoldOut: { label: "Sold out", button: "Sold out" },
  Ended: { label: "Sale ended", button: "Sale ended" },
};
const STATES = {
  queued: ["Accepted", "It is yours. We are writing it down."],
  reserved: ["Reserved", "Pay in the shop to complete it."],
  paid: ["Paid", "Thank you for your order."],
  cancelled: ["Cancelled", "It went back on sale."],
  expired: ["Expired", "It was not paid for in time."],
  refund_due: ["Refund due", "Your payment came too late, and will be returned."],
  refunded: ["Refunded", "Your payment was returned."],
};
const SIGN_IN = "Open this page from the shop to sign in.";
const REFUSALS = {
  unauthenticated: `Your sign-in is not valid for this sale. ${SIGN_IN}`,
  unavailable: "We could not confirm your purchase. Checking again is safe: you will not buy twice.",
};
const STALE = "We cannot reach the sale right now. These figures may be out of date.";
const PRESETS = ["large", "thumb"];

const $ = (id) => document.getElementById(id);
const event = location.pathname.split("/").pop();
const client = new SaleClient({ origin: location.origin, event, token: takeToken(), changed: draw });
const view = { sku: client.undecided?.sku, buying: false, notice: "", image: null, presets: [] };

// A fragment reaches no server log. It leaves the address bar so that a shared link does not sign anyone in.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) history.replaceState(null, "", location.pathname + location.search);
  return token;
}

function draw() {
  const { sale, problem } = client;
  const shown = sale && problem !== "missing";
  $("sale").hidden = !shown;
  $("loading").hidden = shown;
  if (!shown) return write($("loading"), problem === "missing" ? "There is no sale here." : "Loading the sale…");
  const item = sale.items.find(({ sku }) => sku === view.sku) ?? firstInStock(sale.items);
  view.sku = item.sku;
  const phase = phaseOf(sale);
  drawClock(sale, phase);
  drawProduct(item);
  drawChoices(sale.items, item);
  drawPurchase(sale, item, phase);
  drawOrders(sale.items);
}

/** Opens and closes on the second, between two readings of the sale. */
function phaseOf({ phase, startsAt, endsAt, items }) {
  if (client.now >= Date.parse(endsAt) || phase === "Draining" || phase === "Ended") return "Ended";
  if (phase === "Paused") return phase;
  if (client.now < Date.parse(startsAt)) return "Scheduled";
  return items.some(({ available }) => available) ? "Open" : "SoldOut";
}

function drawClock({ startsAt, endsAt, stale }, phase) {
  const early = client.now < Date.parse(startsAt);
  $("phase").className = client.problem ? "" : phase;
  write($("phase"), client.problem ? "Reconnecting…" : PHASES[phase].label);
  write($("stale"), stale || client.problem ? STALE : "");
  $("countdown").hidden = phase === "Ended";
  write($("until"), early ? "Starts in" : "Ends in");
  write($("remaining"), timeUntil(early ? startsAt : endsAt));
}

function drawProduct(item) {
  document.title = `${titleOf(item)} · Flash sale`;
  write($("title"), titleOf(item));
  write($("description"), item.details?.description ?? "");
  write($("price"), item.price ? money(item.price) : "");
  $("picture").alt = titleOf(item);
  const image = item.details?.image || null;
  if (image !== view.image) {
    Object.assign(view, { image, presets: image ? [...PRESETS] : [] });
    tryNextPicture();
  }
}

function tryNextPicture() {
  $("picture").hidden = true;
  if (view.presets.length) $("picture").src = `/v1/images/${encodeURIComponent(view.image)}/${view.presets.shift()}`;
  else setTimeout(() => (view.image = null), 15_000); // the next drawing starts over
}

function drawChoices(items, chosen) {
  const sizesOf = (product) => items.filter((item) => item.product === product);
  const products = [...new Set(items.map(({ product }) => product))];
  const shownFor = (product) => (product === chosen.product ? chosen : firstInStock(sizesOf(product)));
  const choice = (key, label, item, all) => ({ key, label, sku: item.sku, gone: !all.some((each) => each.available) });
  drawRadios("products", products.map((id) => choice(id, titleOf(shownFor(id)), shownFor(id), sizesOf(id))));
  drawRadios("sizes", sizesOf(chosen.product).map((item) => choice(item.sku, sizeOf(item), item, [item])));
}

function drawRadios(name, choices) {
  $(name).hidden = choices.length < 2;
  $(name).disabled = view.buying || Boolean(client.signedIn && client.undecided);
  drawList($(name).lastElementChild, $("choice"), choices, (row, { label, sku, gone }) => {
    Object.assign(row.firstElementChild, { name, value: sku, checked: sku === view.sku });
    row.firstElementChild.setAttribute("aria-label", gone ? `${label}, sold out` : label);
    row.classList.toggle("gone", gone);
    write(row.lastElementChild, label);
  });
}

function drawPurchase(sale, item, phase) {
  const count = (units) => units.toLocaleString();
  const held = item.held ? ` · ${count(item.held)} unpaid may come back` : "";
  const soldOut = `Sold out${sale.holdSeconds && phase !== "Ended" ? held : ""}`;
  write($("left"), item.available ? `${count(item.available)} of ${count(item.stock)} left` : soldOut);
  Object.assign($("meter"), { max: item.stock || 1, value: item.available });

  const limit = Math.min(sale.limitPerBuyer, item.limitPerBuyer ?? Infinity);
  const allowed = Math.min(
    sale.limitPerBuyer - unitsOwned(() => true),
    limit - unitsOwned(({ sku }) => sku === item.sku),
  );
  write($("limit"), `Limit ${count(limit)} per buyer`);
  Object.assign($("quantity"), { max: Math.max(1, allowed), hidden: allowed < 2 || !item.available });
  $("quantity").disabled = $("quantity").hidden || view.buying || Boolean(client.undecided);

  const [label, enabled] = buyButton(item, phase, allowed);
  write($("buy"), label);
  $("buy").disabled = !enabled;
  write($("notice"), view.notice || (client.signedIn ? "" : SIGN_IN));
}

function buyButton(item, phase, allowed) {
  if (view.buying) return ["Buying…", false];
  if (client.signedIn && client.undecided) return ["Check again", true];
  if (phase !== "Ended" && allowed < 1) return ["You have reached the limit", false];
  if (phase !== "Open") return [PHASES[phase].button, false];
  if (!item.available) return ["Sold out", false];
  return client.signedIn ? [PHASES.Open.button, true] : ["Sign in to buy", false];
}

function unitsOwned(matches) {
  const live = ({ state }) => ["queued", "reserved", "paid"].includes(state);
  return [...client.orders.values()].filter(live).filter(matches).reduce((sum, order) => sum + order.quantity, 0);
}

function drawOrders(items) {
  const orders = [...client.orders.values()].sort((a, b) => Date.parse(b.acceptedAt) - Date.parse(a.acceptedAt));
  $("orders").hidden = !orders.length;
  const rows = orders.map((order) => ({ key: order.id, order }));
  drawList($("orders").lastElementChild, $("order"), rows, (row, { order }) => {
    const item = items.find(({ sku }) => sku === order.sku);
    const size = item && item.sku !== item.product ? ` · ${sizeOf(item)}` : "";
    const [label, hint] = STATES[order.state] ?? [order.state, ""];
    const due = order.state === "reserved" && order.expiresAt;
    row.dataset.state = order.state;
    write(row.querySelector(".what"), `${order.quantity} × ${item ? titleOf(item) : order.sku}${size}`);
    write(row.querySelector(".state"), label);
    write(row.querySelector(".hint"), due ? `Pay in the shop within ${timeUntil(order.expiresAt)}` : hint);
    row.querySelector("button").hidden = order.state !== "reserved" || !client.signedIn;
    row.querySelector("button").onclick = () => cancel(order.id);
  });
}

/** Keeps the rows that stay, so that redrawing takes neither the focus nor a click in progress. */
function drawList(list, template, entries, fill) {
  const rows = entries.map((entry) => {
    const row = [...list.children].find(({ dataset }) => dataset.key === entry.key);
    return row ?? template.content.firstElementChild.cloneNode(true);
  });
  rows.forEach((row, index) => {
    row.dataset.key = entries[index].key;
    fill(row, entries[index]);
  });
  const same = rows.length === list.children.length && rows.every((row, index) => row === list.children[index]);
  if (!same) list.replaceChildren(...rows);
}

function write(element, text) {
  if (element.textContent !== text) element.textContent = text; // else a screen reader repeats it
}

const firstInStock = (items) => items.find(({ available }) => available) ?? items[0];
const titleOf = (item) => item.details?.title || item.product;

/** The size 42 of the product shoe has the SKU shoe-42. */
function sizeOf({ sku, product }) {
  return (sku.startsWith(product) && sku.slice(product.length).match(/^[-_.](.+)/)?.[1]) || sku;
}

function money({ amount, currency }) {
  try {
    return new Intl.NumberFormat(undefined, { style: "currency", currency, maximumFractionDigits: 20 }).format(amount);
  } catch {
    return `${amount} ${currency}`;
  }
}

function timeUntil(moment) {
  const seconds = Math.max(0, Math.ceil((Date.parse(moment) - client.now) / 1000));
  const days = Math.floor(seconds / 86_400);
  const time = new Date(seconds * 1000).toISOString().slice(seconds < 3600 ? 14 : 11, 19);
  return days ? `${days}d ${time}` : time;
}

async function buy({ sku, quantity }) {
  Object.assign(view, { buying: true, notice: "" });
  draw();
  const { problem } = await client.buy(sku, quantity);
  Object.assign(view, { buying: false, notice: problem ? (REFUSALS[problem.code] ?? problem.detail) : "" });
  draw();
  if (!problem) $("orders").scrollIntoView({ block: "nearest" });
}

async function cancel(id) {
  view.notice = (await client.cancel(id)) ? "" : "The order could not be cancelled.";
  draw();
}

$("form").onsubmit = (submit) => {
  submit.preventDefault();
  buy(client.undecided ?? { sku: view.sku, quantity: $("quantity").disabled ? 1 : $("quantity").valueAsNumber });
};
$("form").oninput = ({ target }) => {
  if (target.type === "radio") Object.assign(view, { sku: target.value, notice: "" });
  draw();
};
$("picture").onload = () => ($("picture").hidden = !view.image);
$("picture").onerror = tryNextPicture;
// A new link opened in this tab changes only the fragment, which loads nothing by itself.
addEventListener("hashchange", () => location.hash.includes("token=") && location.reload());

client.start();
setInterval(() => document.hidden || draw(), 200);
if (client.signedIn && client.undecided) buy(client.undecided);
