"""`helm test`: asks each service for something that does not exist. One that cannot be sure answers 503, not 404."""

import os
import sys
import time
import urllib.error
import urllib.request
import uuid

PATIENCE_S = 120


def ask(url: str, token: str) -> tuple[int, str]:
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urllib.request.urlopen(request, timeout=10) as response:
            return response.status, ""
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


buyers, shop, token = (os.environ[f"SECKILL_{name}"] for name in ("URL", "SHOP_URL", "SHOP_TOKEN"))
absent = f"helm-test-{uuid.uuid4().hex}"
deadline = time.monotonic() + PATIENCE_S
for what, url, credential, expected in [
    ("inventory", f"{buyers}/v1/events/{absent}", "", 404),
    ("the ledger", f"{shop}/v1/events/{absent}/orders/{'0' * 32}", token.strip(), 404),
    ("the catalog", f"{buyers}/v1/products/{absent}", "", 404),
    ("the image service", f"{buyers}/v1/images/{absent}/thumb", "", 404),
    ("the shop's API without a token", f"{shop}/v1/events/{absent}/orders", "", 401),
]:
    while (answer := ask(url, credential))[0] != expected:
        if time.monotonic() > deadline:
            sys.exit(f"Expected {expected} from {what}, but got {answer[0] or 'no answer'}: {answer[1]}")
        time.sleep(1)
    print(f"ok: {what}")
