openapi: 3.1.0
info:
  title: Seckill, for buyers
  description: Every answer has the header X-Trace-ID.
security: [{buyerToken: []}]
components:
  securitySchemes:
    buyerToken:
      {type: http, scheme: bearer, bearerFormat: JWT, description: "Signed by the shop, with sub, aud and exp."}
paths:
  /v1/events/{event}:
    parameters: [&event {$ref: "#/components/parameters/Event"}]
    get:
      operationId: getEvent
      summary: The sale's window, phase and items
      security: []
      responses:
        "200": {description: The event., content: {application/json: {schema: {$ref: "#/components/schemas/Event"}}}}
        "404": &404 {$ref: "#/components/responses/NotFound"}
        "503": &503 {$ref: "#/components/responses/Unavailable"}
  /v1/events/{event}/items/{sku}/orders:
    parameters:
      - *event
      - {name: sku, in: path, required: true, example: shoe, schema: {type: string, minLength: 1, maxLength: 64}}
    post:
      operationId: buy
      summary: Buy an item
      description: 202 is final. `sold_out` may come before any check of the token, the key or the body.
      parameters:
        - name: Idempotency-Key
          in: header
          required: true
          description: The same buyer and key always get the same order.
          example: 6f1c0b52-6c0e-4b9e-8d55-3f0f6a2f7c11
          schema: {type: string, minLength: 1, maxLength: 255}
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: {quantity: {type: integer, minimum: 1, maximum: 100000000, default: 1}}
      responses:
        "202": &order {$ref: "#/components/responses/Order"}
        "400": &400 {$ref: "#/components/responses/BadRequest"}
        "401": &401 {$ref: "#/components/responses/Unauthenticated"}
        "404": *404
        "409": &409 {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "422": {$ref: "#/components/responses/KeyReused"}
        "429": {$ref: "#/components/responses/RateLimited"}
        "503": *503
  /v1/events/{event}/orders:
    parameters: [*event]
    get:
      operationId: listMyOrders
      summary: The buyer's orders, queued ones included
      description: A WebSocket to this path gets the same orders, and then each change to them.
      parameters: [{$ref: "#/components/parameters/After"}, {$ref: "#/components/parameters/Limit"}]
      responses: {"200": {$ref: "#/components/responses/Orders"}, "400": *400, "401": *401, "404": *404, "503": *503}
  /v1/events/{event}/orders/{id}:
    parameters: [*event, &id {$ref: "#/components/parameters/OrderId"}]
    get:
      operationId: getMyOrder
      summary: One of the buyer's orders
      responses: {"200": *order, "401": *401, "404": *404, "503": *503}
  /v1/events/{event}/orders/{id}/cancel:
    parameters: [*event, *id]
    post:
      operationId: cancelMyOrder
      summary: Cancel an unpaid order
      responses: {"200": *order, "401": *401, "404": *404, "409": *409, "503": *503}
  /v1/products/{product}:
    parameters: [{$ref: "#/components/parameters/Product"}]
    get:
      operationId: getProduct
      summary: A product of the catalog
      security: []
      responses:
        "200": {$ref: "#/components/responses/Product"}
        "304": &304 {$ref: "#/components/responses/NotModified"}
        "404": *404
  /v1/images/{image}/{preset}:
    parameters:
      - &image {$ref: "#/components/parameters/Image"}
      - &preset {name: preset, in: path, required: true, schema: {type: string, minLength: 1}}
    get:
      operationId: getImage
      summary: The published rendition, in the format that Accept prefers
      security: []
      responses: &rendition
        "200": {description: The picture., content: {image/webp: {}, image/jpeg: {}, image/png: {}}}
        "304": *304
        "404": *404
        "503": *503
  /v1/images/{image}/{preset}/{version}:
    parameters: [*image, *preset, {name: version, in: path, required: true, schema: {type: string, minLength: 1}}]
    get:
      operationId: getImageVersion
      summary: One version of a rendition, which may be cached for good
      security: []
      responses: *rendition
  /openapi.json:
    get:
      operationId: getOpenApi
      summary: This document
      security: []
      responses: {"200": {$ref: "#/components/responses/Document"}}
