// A buyer's client of the Seckill API, with no view in it. Copy it into a storefront.

const REQUEST_TIMEOUT_MS = 8000;
const BUY_FOR_MS = 60_000;
const SILENT_SOCKET_MS = 60_000; // the gateway pings well within this

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
// Without jitter, a crowd that was refused together would come back together.
const jittered = (ms) => ms * (1 + Math.random() / 2);
const backoff = (attempt, mostMs) => jittered(Math.min(mostMs, 250 * 2 ** attempt));

export class SaleClient {
  /** The sale as last read. In an outage its `stale` is true, and its figures may be out of date. */
  sale = null;
  /** "missing" or "offline" while the sale cannot be read. */
  problem = "";
  /** The buyer's orders, by id. */
  orders = new Map();

  #url;
  #changed;
  #session;
  #clockOffset = -Infinity;

  /** `changed` is called whenever there is something new to show. Without a token, the tab's last one is used. */
  constructor({ origin, event, token, changed }) {
    this.#url = `${origin}/v1/events/${encodeURIComponent(event)}`;
    this.#changed = changed;
    this.#session = { token: "", buyer: null, keys: {}, undecided: null };
    try {
      Object.assign(this.#session, JSON.parse(sessionStorage.getItem(this.#url)));
    } catch {
      // Storage may be blocked; the session then lasts until a reload.
    }
    if (token) {
      const buyer = buyerOf(token);
      if (buyer !== this.#session.buyer) this.#save({ buyer, keys: {}, undecided: null });
      this.#save({ token: buyer ? token : "" });
    }
  }

  get signedIn() {
    return Boolean(this.#session.token);
  }

  /** The purchase whose outcome is unknown, if there is one. Buying it again is safe, and settles it. */
  get undecided() {
    return this.#session.undecided;
  }

  /** The server's time. The device's own clock may be hours out. */
  get now() {
    return performance.now() + this.#clockOffset;
  }

  start() {
    this.#pollSale();
    this.#followOrders();
  }

  /**
   * Resolves to the order, or to the problem that refused it; the code "unavailable" means that it is still undecided.
   * The key is dropped only once its order is known, since an attempt that timed out may have won.
   */
  async buy(sku, quantity) {
    const slot = `${quantity} ${sku}`;
    const key = this.#session.keys[slot] ?? newKey();
    this.#save({ keys: { ...this.#session.keys, [slot]: key }, undecided: { sku, quantity } });
    const deadline = performance.now() + BUY_FOR_MS;
    for (let attempt = 0; ; attempt++) {
      const { status, body, waitMs } = await this.#request(`/items/${encodeURIComponent(sku)}/orders`, {
        method: "POST",
        headers: { "Idempotency-Key": key, "Content-Type": "application/json" },
        body: JSON.stringify({ quantity }),
      });
      if (status === 202) {
        this.#save({ keys: { ...this.#session.keys, [slot]: undefined }, undecided: null });
        this.#keep([body]);
        return { order: body };
      }
      const justEarly = body.code === "not_started" && waitMs <= 2000;
      if (body.code && status < 500 && status !== 429 && !justEarly) {
        if (status !== 401) this.#save({ undecided: null });
        return { problem: body };
      }
      const pauseMs = Math.max(jittered(waitMs), backoff(attempt, 4000));
      if (performance.now() + pauseMs > deadline) return { problem: { code: "unavailable" } };
      await sleep(pauseMs);
    }
  }

  /** Resolves to whether the order was cancelled. */
  async cancel(id) {
    const { status, body } = await this.#request(`/orders/${id}/cancel`, { method: "POST" });
    if (status === 200) this.#keep([body]);
    return status === 200;
  }

  async #pollSale() {
    for (let failures = 0; ; ) {
      if (!document.hidden || !this.sale) {
        const { status, body } = await this.#request("", { anonymous: true });
        if (status === 200) {
          this.sale = body;
          this.#setClock(Date.parse(body.serverTime));
        }
        failures = status === 200 ? 0 : failures + 1;
        this.problem = status === 404 ? "missing" : failures > 1 ? "offline" : "";
        this.#changed();
      }
      await sleep(failures ? backoff(failures, 8000) : jittered(this.sale.phase === "Ended" ? 15_000 : 1000));
    }
  }

  // A reading is always late, by its time in caches and on the way, so the highest is the best one.
  #setClock(serverMs) {
    const offset = serverMs - performance.now();
    if (offset > this.#clockOffset || offset < this.#clockOffset - REQUEST_TIMEOUT_MS) this.#clockOffset = offset;
  }

  async #followOrders() {
    for (let failures = 0; this.signedIn; ) {
      if (await this.#listen()) {
        failures = 0;
      } else {
        // Some networks let no WebSocket through. This is also how an expired token is noticed.
        const { status, body } = await this.#request("/orders");
        if (status === 200) this.#keep(body.orders);
      }
      await sleep(backoff(++failures, 5000));
    }
  }

  /** Resolves, when the socket has ended, to whether it worked. */
  #listen() {
    return new Promise((resolve) => {
      const socket = new WebSocket(`${this.#url.replace(/^http/, "ws")}/orders`);
      let worked = false;
      const end = () => {
        socket.close();
        resolve(worked);
      };
      let silence = setTimeout(end, REQUEST_TIMEOUT_MS);
      socket.onopen = () => socket.send(JSON.stringify({ token: this.#session.token }));
      socket.onclose = end;
      socket.onmessage = ({ data }) => {
        const { type, orders, order } = JSON.parse(data);
        clearTimeout(silence);
        silence = setTimeout(end, SILENT_SOCKET_MS);
        worked = type !== "problem";
        if (orders || order) this.#keep(orders ?? [order]);
      };
    });
  }

  // An answer and the socket can overtake each other, so the higher version stays.
  #keep(orders) {
    for (const order of orders) {
      if (order.version >= (this.orders.get(order.id)?.version ?? 0)) this.orders.set(order.id, order);
    }
    this.#changed();
  }

  /** Never rejects: status 0 means that no readable answer came. */
  async #request(path, { anonymous, headers, ...options } = {}) {
    try {
      const answer = await fetch(this.#url + path, {
        ...options,
        headers: anonymous ? headers : { ...headers, Authorization: `Bearer ${this.#session.token}` },
        signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
      });
      const body = await answer.json();
      if (answer.status === 401 && !anonymous) {
        this.#save({ token: "" });
        this.#changed();
      }
      return { status: answer.status, body, waitMs: 1000 * Number(answer.headers.get("Retry-After")) || 0 };
    } catch {
      return { status: 0, body: {}, waitMs: 0 };
    }
  }

  #save(changes) {
    Object.assign(this.#session, changes);
    try {
      sessionStorage.setItem(this.#url, JSON.stringify(this.#session));
    } catch {
      // As in the constructor.
    }
  }
}

// crypto.randomUUID is missing on plain HTTP.
function newKey() {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("-");
}

function buyerOf(token) {
  try {
    return JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"))).sub;
  } catch {
    return null;
  }
}
