// The opening: buyers arrive at the full rate from the first instant, and then ebb.
import { buy, newBuyer, number, openSale, optionsFor, share } from "./shop.js";

const rate = share(number("RATE", 2000));
const half = `${number("RUN_SECONDS", 30) / 2}s`;

export const options = optionsFor(
  {
    executor: "ramping-arrival-rate",
    startRate: rate,
    stages: [
      { target: rate, duration: half },
      { target: Math.ceil(rate / 10), duration: half },
    ],
    preAllocatedVUs: share(number("USERS", 500)),
  },
  { "http_req_duration{name:purchase}": [`p(99)<${number("P99_MS", 500)}`], dropped_iterations: ["count==0"] },
);
export const setup = openSale;

export default function (sale) {
  buy(newBuyer(sale));
}
