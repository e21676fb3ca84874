<?php
// A whole shop in front of Seckill: it signs buyer tokens, reports payments and takes webhooks.
// docs/integrating.md explains it and shows how to run it. It needs PHP 8.1 with bcmath and pdo_sqlite.
// Three functions stand in for what your shop has already: current_buyer, charge and pay_back.

declare(strict_types=1);

function setting(string $name): string
{
    return getenv($name) ?: throw new RuntimeException("Set $name.");
}

function answer(int $status, array $body): never
{
    http_response_code($status);
    header('Content-Type: application/json');
    header('Cache-Control: no-store');
    exit(json_encode($body, JSON_THROW_ON_ERROR));
}

// Your sign-in. Here each browser is a new buyer, which makes limits per buyer easy to evade.
function current_buyer(): string
{
    session_start(['cookie_httponly' => true, 'cookie_samesite' => 'Lax', 'use_strict_mode' => true]);
    $buyer = $_SESSION['buyer'] ??= 'guest-' . bin2hex(random_bytes(8));
    session_write_close();
    return $buyer;
}

// Your payment provider. With the order's id as its idempotency key, a second click charges nothing more.
function charge(string $orderId, ?array $amount): string
{
    return "payment-$orderId";
}

function pay_back(string $reference): void
{
    database()->prepare('INSERT OR IGNORE INTO refunds VALUES (?)')->execute([$reference]);
}

function database(): PDO
{
    static $database;
    if (!$database) {
        $database = new PDO('sqlite:' . setting('SHOP_DATABASE'));
        $database->exec('
            CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, buyer TEXT, state TEXT, version INTEGER);
            CREATE TABLE IF NOT EXISTS shipments (order_id TEXT PRIMARY KEY, sku TEXT, quantity INTEGER);
            CREATE TABLE IF NOT EXISTS refunds (reference TEXT PRIMARY KEY)');
    }
    return $database;
}

// Calls the shop's API about one order, and returns the status and the JSON. Every call is safe to repeat.
function seckill(string $event, string $orderId, string $action = '', ?array $body = null): array
{
    $url = setting('SECKILL_SHOP_URL') . '/v1/events/' . rawurlencode($event) . '/orders/' . rawurlencode($orderId);
    $context = stream_context_create(['http' => [
        'method' => $action ? 'POST' : 'GET',
        'header' => ['Authorization: Bearer ' . setting('SECKILL_SHOP_TOKEN'), 'Content-Type: application/json'],
        'content' => $body ? json_encode($body, JSON_THROW_ON_ERROR) : '',
        'ignore_errors' => true,
        'follow_location' => false,
        'timeout' => 10,
    ]]);
    if (!$stream = @fopen($action ? "$url/$action" : $url, 'r', false, $context)) {
        return [503, ['code' => 'unavailable']];
    }
    $status = (int) explode(' ', stream_get_meta_data($stream)['wrapper_data'][0])[1];
    return [$status, json_decode(stream_get_contents($stream), true) ?? []];
}

function buyer_token(string $buyer): string
{
    $encode = fn (string $bytes) => rtrim(strtr(base64_encode($bytes), '+/', '-_'), '=');
    $claims = ['sub' => $buyer, 'aud' => 'seckill', 'exp' => time() + 600, 'event' => setting('SHOP_EVENT')];
    $signed = $encode('{"alg":"HS256","typ":"JWT"}') . '.' . $encode(json_encode($claims, JSON_THROW_ON_ERROR));
    return "$signed." . $encode(hash_hmac('sha256', $signed, setting('SECKILL_BUYER_SECRET'), true));
}

function checkout(string $orderId): never
{
    if (!preg_match('/^[0-9a-f]{32}$/D', $orderId)) {
        answer(404, ['code' => 'not_found']);
    }
    // The browser names the order. Whose it is and what it costs come from Seckill.
    [$status, $order] = seckill(setting('SHOP_EVENT'), $orderId);
    if ($status !== 200 && $status !== 404) {
        answer(503, ['code' => 'unavailable']);
    }
    if ($status === 404 || $order['buyer'] !== current_buyer()) {
        answer(404, ['code' => 'not_found']);
    }
    if (!in_array($order['state'], ['queued', 'reserved'], true)) {
        answer(200, ['state' => $order['state']]);
    }
    if ($total = $order['price']) {
        $total['amount'] = bcmul($total['amount'], (string) $order['quantity'], 4);
    }
    $payment = array_filter(['reference' => charge($orderId, $total), 'amount' => $total]);
    // Make this call from your provider's callback too, and repeat it until the status is below 500.
    [$status, $result] = seckill($order['event'], $orderId, 'pay', $payment);
    answer($status, $status === 200 ? ['state' => $result['state']] : ['code' => $result['code'] ?? 'unavailable']);
}

function is_signed(string $body): bool
{
    $id = $_SERVER['HTTP_WEBHOOK_ID'] ?? '';
    $time = $_SERVER['HTTP_WEBHOOK_TIMESTAMP'] ?? '';
    $key = base64_decode(preg_replace('/^whsec_/', '', setting('SECKILL_WEBHOOK_SECRET')), true);
    $expected = 'v1,' . base64_encode(hash_hmac('sha256', "$id.$time.$body", $key, true));
    // While the secret rotates there are two signatures.
    $signatures = explode(' ', $_SERVER['HTTP_WEBHOOK_SIGNATURE'] ?? '');
    return abs(time() - (int) $time) <= 300 && array_filter($signatures, fn ($s) => hash_equals($expected, $s));
}

// A webhook can come twice, so each step is safe to repeat. Any answer but 2xx brings it again.
function webhook(): never
{
    $body = file_get_contents('php://input', length: 65536);
    if (!is_signed($body)) {
        answer(401, ['code' => 'unauthenticated']);
    }
    $order = json_decode($body, true, flags: JSON_THROW_ON_ERROR)['data']['order'] ?? null;
    // A webhook such as sale.recovered has no order, and would be retried for ever without a 2xx.
    if ($order === null || $order['event'] !== setting('SHOP_EVENT')) {
        answer(200, ['ignored' => true]);
    }
    $save = database()->prepare('
        INSERT INTO orders VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
        SET state = excluded.state, version = excluded.version WHERE excluded.version >= orders.version');
    $save->execute([$order['id'], $order['buyer'], $order['state'], $order['version']]);
    if ($save->rowCount() === 0) {
        answer(200, ['outdated' => true]);
    }
    if ($order['state'] === 'paid') {
        database()->prepare('INSERT OR IGNORE INTO shipments VALUES (?, ?, ?)')
            ->execute([$order['id'], $order['sku'], $order['quantity']]);
    }
    if ($order['state'] === 'refund_due') {
        pay_back($order['paymentReference']);
        [$status] = seckill($order['event'], $order['id'], 'refund', ['restock' => true]);
        if ($status !== 200) {
            answer(503, ['code' => 'unavailable']);
        }
    }
    answer(200, ['received' => true]);
}

match ($_SERVER['REQUEST_METHOD'] . ' ' . parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH)) {
    'GET /' => current_buyer(),
    'POST /token' => answer(200, ['token' => buyer_token(current_buyer())]),
    'POST /checkout' => checkout((string) filter_input(INPUT_POST, 'order')),
    'POST /webhook' => webhook(),
    default => answer(404, ['code' => 'not_found']),
};
$sale = setting('SECKILL_URL') . '/v1/events/' . rawurlencode(setting('SHOP_EVENT'));
?>
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Example shop</title>
<h1>Example shop</h1>
<p id="items"></p>
<p id="status" role="status"></p>
<button id="pay" hidden>Pay</button>
<script type="module">
const sale = <?= json_encode($sale, JSON_HEX_TAG) ?>;
const [items, status, pay] = ["items", "status", "pay"].map(id => document.getElementById(id));
const post = async (path, form) => (await fetch(path, {method: "POST", body: new URLSearchParams(form)})).json();

// Fetched ahead of the opening, so that the rush itself never reaches PHP.
let {token} = await post("/token");
setInterval(async () => ({token} = await post("/token")), 240_000 + Math.random() * 120_000);

async function buy(sku) {
  // The key outlives a reload, and changes only once the outcome is known.
  const slot = `${sale}/${sku}`, key = sessionStorage[slot] ??= crypto.randomUUID();
  const headers = {"Authorization": `Bearer ${token}`, "Idempotency-Key": key};
  for (let attempt = 0; attempt < 8; attempt++) {
    const answer = await fetch(`${sale}/items/${sku}/orders`, {method: "POST", headers}).catch(() => null);
    if (answer && answer.status !== 429 && answer.status < 500) {
      const result = await answer.json();
      delete sessionStorage[slot];
      return result;
    }
    const seconds = Number(answer?.headers.get("Retry-After") ?? 1) * (1 + Math.random());
    await new Promise(resume => setTimeout(resume, seconds * 1000));
  }
  return {code: "unavailable"};
}

function show(result, orderId) {
  status.textContent = result.state ? `Your order is ${result.state}.` : result.detail ?? `Sorry: ${result.code}.`;
  pay.hidden = !orderId || ![undefined, "queued", "reserved"].includes(result.state);
  pay.onclick = async () => show(await post("/checkout", {order: orderId}), orderId);
}

for (const item of (await (await fetch(sale)).json()).items) {
  const button = items.appendChild(document.createElement("button"));
  button.textContent = `Buy ${item.sku}`;
  button.onclick = async () => {
    button.disabled = true;
    const result = await buy(item.sku).finally(() => button.disabled = false);
    show(result, result.id ?? result.orderId);
  };
}
</script>
</html>
