// A crowd that builds up, reads the event, a product and its image, and of which half buys.
import { number, openSale, optionsFor, share, visit } from "./shop.js";

const users = share(number("USERS", 200));
const seconds = number("RUN_SECONDS", 120);

export const options = optionsFor(
  {
    executor: "ramping-vus",
    stages: [
      { target: users, duration: `${seconds / 4}s` },
      { target: users, duration: `${(3 * seconds) / 4}s` },
    ],
  },
  { http_req_duration: [`p(99)<${number("P99_MS", 250)}`], time_to_ledger: [`p(99)<${number("LEDGER_MS", 5000)}`] },
);
export const setup = openSale;

export default function (sale) {
  visit(sale, 0.5);
}
