// A steady 1,000 purchases a second, all of which must win. A few buyers a second follow their order to the ledger.
import exec from "k6/execution";
import { buy, newBuyer, number, openSale, optionsFor, share } from "./shop.js";

const rate = share(number("RATE", 1000));
const followEvery = Math.ceil(rate / 5);

export const options = optionsFor(
  {
    executor: "constant-arrival-rate",
    rate,
    duration: `${number("RUN_SECONDS", 60)}s`,
    preAllocatedVUs: share(number("USERS", 200)),
  },
  {
    "http_req_duration{name:purchase}": [`p(99)<${number("P99_MS", 50)}`],
    time_to_ledger: [`max<${number("LEDGER_MS", 1000)}`],
    dropped_iterations: ["count==0"],
    refused: ["count==0"],
  },
);

// One stored order shows that whatever stores them has started.
export function setup() {
  const sale = openSale();
  buy(newBuyer(sale, "first"), { name: "setup", pollSeconds: 0.2 });
  return sale;
}

export default function (sale) {
  buy(newBuyer(sale), { pollSeconds: exec.scenario.iterationInTest % followEvery ? 0 : 0.05 });
}
