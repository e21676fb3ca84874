# The components of both documents. routes/openapi.py adds them to each.
parameters:
  Event:
    {name: event, in: path, required: true, example: drop, schema: {type: string, pattern: "^[a-z0-9][a-z0-9.-]{0,252}$"}}
  OrderId:
    {name: id, in: path, required: true, schema: {type: string, minLength: 1, maxLength: 32}}
  Product:
    {name: product, in: path, required: true, example: shoe, schema: {type: string, minLength: 1, maxLength: 64}}
  Image:
    name: image
    in: path
    required: true
    example: shoe
    schema: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"}
  After:
    {name: after, in: query, description: The `next` of the page before., schema: {type: string, pattern: "^[0-9]{0,18}$"}}
  Limit:
    {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}

responses:
  Order:
    description: The order.
    content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}
  Orders:
    description: A page of orders, oldest first.
    content:
      application/json:
        schema:
          type: object
          required: [orders, next]
          properties:
            orders: {type: array, items: {$ref: "#/components/schemas/Order"}}
            next: {type: [string, "null"], description: Null on the last page.}
  Product:
    description: The product.
    content: {application/json: {schema: {$ref: "#/components/schemas/Product"}}}
  NotModified:
    description: The ETag in If-None-Match is still current.
  Document:
    description: This document.
    content: {application/json: {schema: {type: object}}}
  BadRequest:
    description: "`bad_request`: the detail names the cause."
    content: &problem {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
  Unauthenticated:
    description: "`unauthenticated`: the token is missing or not valid here."
    content: *problem
  NotFound:
    description: "`not_found`"
    content: *problem
  Conflict:
    description: The state of the sale or of the order does not allow it. The `code` says how.
    content: *problem
  TooLarge:
    description: "`too_large`"
    content: *problem
  KeyReused:
    description: "`key_reused`: the key belongs to an order of another item or quantity."
    content: *problem
  RateLimited:
    description: "`rate_limited`"
    headers: &retry {Retry-After: {required: true, description: Seconds., schema: {type: integer, minimum: 1}}}
    content: *problem
  Unavailable:
    description: "`unavailable`: the outcome is unknown. Repeat the same request."
    headers: *retry
    content: *problem

schemas:
  Problem:
    description: RFC 9457.
    type: object
    required: [title, status, code, detail]
    properties:
      title: {type: string}
      status: {type: integer}
      code:
        type: string
        enum:
          [bad_request, unauthenticated, not_found, method_not_allowed, sold_out, limit_reached, not_started, ended,
           paused, wrong_state, amount_mismatch, second_payment, too_large, key_reused, rate_limited, internal, unavailable]
      detail: {type: string, description: A sentence for people. It may change between releases.}
      orderId: {type: string, description: "With `limit_reached`: a live order of this buyer."}
      order: {$ref: "#/components/schemas/Order", description: With `amount_mismatch` and `second_payment`.}
  Price:
    description: Of one unit.
    type: [object, "null"]
    required: [amount, currency]
    properties:
      amount: {type: string, examples: ["199.00"]}
      currency: {type: string, examples: [CNY]}
  Order:
    type: object
    required:
      [id, state, event, buyer, sku, quantity, price, acceptedAt, expiresAt, updatedAt, traceId, version,
       paymentReference, flags, released]
    properties:
      id: {type: string, maxLength: 32}
      state: {type: string, enum: [queued, reserved, paid, cancelled, expired, refund_due, refunded]}
      event: {type: string}
      buyer: {type: string}
      sku: {type: string}
      quantity: {type: integer, minimum: 1}
      price: {$ref: "#/components/schemas/Price"}
      acceptedAt: {type: string, format: date-time}
      expiresAt: {type: [string, "null"], format: date-time, description: The end of the payment hold.}
      updatedAt: {type: string, format: date-time}
      traceId: {type: [string, "null"], description: Of the purchase.}
      version: {type: integer, minimum: 0, description: "0 while queued, 1 when stored, and one more with each change."}
      paymentReference: {type: [string, "null"]}
      flags: {type: array, items: {type: string, enum: [amount_mismatch, second_payment]}}
      released: {type: boolean, description: Its units went back to the sale.}
  Product:
    type: object
    required: [id, title, description, image, fallback]
    properties:
      id: {type: string}
      title: {type: string}
      description: {type: string}
      image: {type: [string, "null"], description: The name of an image under /v1/images.}
      fallback: {type: boolean, description: "The catalog could not answer, and this is a stand-in."}
  Event:
    type: object
    required: [name, phase, startsAt, endsAt, serverTime, limitPerBuyer, holdSeconds, requiresEventToken, items]
    properties:
      name: {type: string}
      phase:
        description: Like the items' figures, it is null only on the shop's API, while the gate cannot be read.
        type: [string, "null"]
        enum: [Scheduled, Open, Paused, SoldOut, Draining, Ended, null]
      startsAt: {type: [string, "null"], format: date-time}
      endsAt: {type: string, format: date-time}
      serverTime: {type: [string, "null"], format: date-time, description: By the clock that decides purchases.}
      limitPerBuyer: {type: integer}
      holdSeconds: {type: [number, "null"]}
      requiresEventToken: {type: boolean}
      items:
        type: array
        items:
          type: object
          required: [sku, product, price, stock, available, held, sold, limitPerBuyer, details]
          properties:
            sku: {type: string}
            product: {type: string}
            price: {$ref: "#/components/schemas/Price"}
            stock: {type: integer, description: The total for the sale.}
            available: {type: [integer, "null"]}
            held: {type: [integer, "null"], description: "Units of unpaid orders, which may come back."}
            sold: {type: [integer, "null"], description: "Units that orders have taken, held ones included."}
            limitPerBuyer: {type: [integer, "null"]}
            details: {anyOf: [{$ref: "#/components/schemas/Product"}, {type: "null"}]}
