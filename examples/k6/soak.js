// 1,000 users who browse and buy for 30 minutes. Not one request may fail.
import { number, openSale, optionsFor, share, visit } from "./shop.js";

export const options = optionsFor(
  { executor: "constant-vus", vus: share(number("USERS", 1000)), duration: `${number("RUN_SECONDS", 1800)}s` },
  {
    http_req_failed: ["rate==0"],
    http_req_duration: [`p(99)<${number("P99_MS", 250)}`],
    time_to_ledger: [`p(99)<${number("LEDGER_MS", 5000)}`],
  },
);
export const setup = openSale;

export default function (sale) {
  visit(sale, 0.5);
}
