"""What buyers will see. A shop may keep its product pages elsewhere, so an empty catalog only warns."""

from collections.abc import Iterator

from seckill_cli.client.preflight import Finding, Verdict, some
from seckill_cli.client.shop import Json, Shop, ShopError


def check_storefront(shop: Shop, buyers: Shop | None, sale: Json, preset: str) -> Iterator[Finding]:
    finding, images = _products(shop, sorted({item["product"] for item in sale["items"]}))
    yield finding
    if buyers is None:
        yield Finding("buyers' API", Verdict.SKIP, "Set SECKILL_URL to check it, and the images on it.")
        return
    try:
        page = buyers.get("events", sale["name"])
    except ShopError as error:
        yield Finding("buyers' API", Verdict.FAIL, error.message, "Check SECKILL_URL, and the ingress in front of it.")
        return
    if page["stale"]:
        yield Finding("buyers' API", Verdict.WARN, "It serves old figures.", "Check inventory and Redis.")
    else:
        yield Finding("buyers' API", Verdict.OK, f"{buyers.url} serves the event.")
    if images:
        yield _images(buyers, images, preset)


def _products(shop: Shop, names: list[str]) -> tuple[Finding, list[str]]:
    """Also returns the images that they name."""
    missing, images = [], {}
    for name in names:
        try:
            product = shop.get("products", name)
        except ShopError as error:
            if error.code != "not_found":
                raise
            missing.append(name)
            continue
        if product["fallback"]:
            fix = "Check the order service and its database."
            return Finding("products", Verdict.FAIL, "The catalog does not answer.", fix), []
        images[name] = product["image"]
    bare = [name for name, image in images.items() if not image]
    gaps = [f"{what}: {some(which)}." for what, which in (("No entry", missing), ("No image", bare)) if which]
    if gaps:
        fix = "If your pages use Seckill's catalog, PUT /v1/products/NAME with a title and an image."
        finding = Finding("products", Verdict.WARN, " ".join(gaps), fix)
    else:
        finding = Finding("products", Verdict.OK, "Each has a title and names an image.")
    return finding, sorted(set(filter(None, images.values())))


def _images(buyers: Shop, images: list[str], preset: str) -> Finding:
    broken: dict[str, str] = {}
    for image in images:
        try:
            for _ in buyers.download("images", image, preset, content_type="image/"):
                pass
        except ShopError as error:
            broken[image] = error.message
            if error.code != "not_found":
                break
    if broken:
        detail = f"Not served: {some(list(broken))}. {next(iter(broken.values()))}"
        return Finding("images", Verdict.FAIL, detail, "Upload each with PUT /v1/images/NAME, or name a --preset.")
    return Finding("images", Verdict.OK, f"Each is served as {preset}.")
