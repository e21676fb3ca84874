"""Each module here has a function `mount(gateway: Gateway) -> None`, which the gateway calls as it starts."""
