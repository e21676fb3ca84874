// A steady 1,000 purchases a second, all of which must win. A few buyers a second follow their order to the ledger.
import exec from "k6/execution";
import { buy, follow, newBuyer, number, openSale, optionsFor, share, waitUntilStored } from "./shop.js";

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
  const first = newBuyer(sale, "first");
  if (buy(first, "setup")) waitUntilStored(first, 0.2);
  return sale;
}

export default function (sale) {
  const buyer = newBuyer(sale);
  if (buy(buyer) && exec.scenario.iterationInTest % followEvery === 0) follow(buyer, 0.05);
}
