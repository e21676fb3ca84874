openapi: 3.1.0
info:
  title: Seckill, for the shop
  description: Served on a port of its own. Every answer has the header X-Trace-ID.
security: [{shopToken: []}]
components:
  securitySchemes:
    shopToken: {type: http, scheme: bearer}
  schemas:
    Sale:
      allOf:
        - $ref: "#/components/schemas/Event"
        - type: object
          required: [paused, halted, lifecycle, revision, backlog, orders, deadLetters, problem, warning]
          properties:
            paused: {type: boolean, description: By the spec.}
            halted: {type: boolean, description: By the emergency stop.}
            lifecycle: {type: string, enum: [active, closing, retired, purged]}
            revision: {type: integer}
            backlog: {type: [integer, "null"], description: Orders accepted and not yet stored.}
            orders: {type: integer, description: Orders ever accepted.}
            deadLetters: {type: integer}
            problem: {type: [string, "null"], description: Why figures are missing or purchases are failing.}
            warning: {type: [string, "null"], description: A risk that does not stop the sale.}
    Change:
      type: object
      required: [sequence, kind, order, traceId]
      properties:
        sequence: {type: integer, description: "From 1, in commit order, with no gaps."}
        kind: {type: string, description: "The new state, or flagged, restocked or redriven."}
        order: {$ref: "#/components/schemas/Order"}
        traceId: {type: [string, "null"]}
    DeadLetter:
      type: object
      required: [id, reason, traceId, failedAt, order, parked]
      properties:
        id: {type: string}
        reason: {type: string}
        traceId: {type: [string, "null"]}
        failedAt: {type: string, format: date-time}
        order: {anyOf: [{$ref: "#/components/schemas/Order"}, {type: "null"}]}
        parked: {type: boolean, description: It has a row in the ledger that holds its units.}
    Audit:
      type: object
      required: [event, balanced, items, problems]
      properties:
        event: {type: string}
        balanced: {type: boolean}
        problems: {type: array, items: {type: string}}
        items:
          type: array
          items:
            type: object
            required: [sku, stock, available, queued, reserved, paid, withheld, excess]
            properties:
              sku: {type: string}
              stock: {type: integer}
              available: {type: integer}
              queued: {type: integer}
              reserved: {type: integer}
              paid: {type: integer}
              withheld: {type: integer, description: Refunded and not restocked.}
              excess: {type: integer, description: Sold beyond a stock that was cut afterwards.}
    Refresh:
      type: object
      required: [id, image, state, error, urls]
      properties:
        id: {type: string}
        image: {type: string}
        state: {type: string}
        error: {type: [string, "null"]}
        urls: &urls {type: object, description: By preset., additionalProperties: {type: string}}
paths:
  /v1/events:
    get:
      operationId: listSales
      summary: Every event that is not purged
      responses:
        "200":
          description: The events.
          content:
            application/json:
              schema:
                type: object
                required: [events]
                properties: {events: {type: array, items: {$ref: "#/components/schemas/Sale"}}}
        "401": &401 {$ref: "#/components/responses/Unauthenticated"}
        "503": &503 {$ref: "#/components/responses/Unavailable"}
  /v1/events/{event}:
    parameters: [&event {$ref: "#/components/parameters/Event"}]
    get:
      operationId: getSale
      summary: An event, with its backlog and problems
      responses: &sale
        "200": {description: The event., content: {application/json: {schema: {$ref: "#/components/schemas/Sale"}}}}
        "401": *401
        "404": &404 {$ref: "#/components/responses/NotFound"}
        "503": *503
  /v1/events/{event}/pause:
    parameters: [*event]
    post: {operationId: pause, summary: Set the emergency stop, responses: *sale}
  /v1/events/{event}/resume:
    parameters: [*event]
    post: {operationId: resume, summary: Lift the emergency stop, responses: *sale}
  /v1/events/{event}/audit:
    parameters: [*event]
    get:
      operationId: audit
      summary: Compare the gate with the ledger
      parameters:
        - {name: thorough, in: query, description: Count rows instead of reading counters., schema: {type: boolean}}
      responses:
        "200":
          description: Whether it balances or not.
          content: {application/json: {schema: {$ref: "#/components/schemas/Audit"}}}
        "400": &400 {$ref: "#/components/responses/BadRequest"}
        "401": *401
        "404": *404
        "503": *503
  /v1/events/{event}/orders:
    parameters: [*event]
    get:
      operationId: searchOrders
      summary: Stored orders that match every filter
      parameters:
        - {name: buyer, in: query, schema: &text {type: string, minLength: 1, maxLength: 255}}
        - {name: sku, in: query, schema: *text}
        - {name: reference, in: query, description: Of a payment., schema: *text}
        - name: state
          in: query
          schema: {type: string, enum: [reserved, paid, cancelled, expired, refund_due, refunded]}
        - {name: flagged, in: query, schema: {type: string, enum: ["true"]}}
        - &after {$ref: "#/components/parameters/After"}
        - &limit {$ref: "#/components/parameters/Limit"}
      responses: {"200": {$ref: "#/components/responses/Orders"}, "400": *400, "401": *401, "404": *404, "503": *503}
  /v1/events/{event}/orders.csv:
    parameters: [*event]
    get:
      operationId: exportOrders
      summary: Every stored order
      responses:
        "200": {description: "Chunked. If it fails, the connection is cut before the last chunk.", content: {text/csv: {}}}
        "401": *401
        "404": *404
        "503": *503
  /v1/events/{event}/orders/{id}:
    parameters: [*event, &id {$ref: "#/components/parameters/OrderId"}]
    get:
      operationId: getOrder
      summary: One order. A queued one is stored first.
      responses: {"200": &order {$ref: "#/components/responses/Order"}, "401": *401, "404": *404, "503": *503}
  /v1/events/{event}/orders/{id}/pay:
    parameters: [*event, *id]
    post:
      operationId: pay
      summary: Record a payment
      description: >-
        Idempotent on the reference. A late payment answers 200 with the state refund_due. One with the wrong amount,
        or a second one, is recorded and answers 409 with the order.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [reference]
              properties:
                reference: {type: string, minLength: 1, maxLength: 128}
                amount:
                  description: Checked against the price times the quantity.
                  type: [object, "null"]
                  additionalProperties: false
                  required: [amount]
                  properties: {amount: {type: string, examples: ["199.00"]}, currency: {type: string, examples: [CNY]}}
      responses: &changed
        "200": *order
        "400": *400
        "401": *401
        "404": *404
        "409": &409 {$ref: "#/components/responses/Conflict"}
        "413": &413 {$ref: "#/components/responses/TooLarge"}
        "503": *503
  /v1/events/{event}/orders/{id}/cancel:
    parameters: [*event, *id]
    post: {operationId: cancel, summary: Cancel an unpaid order, responses: *changed}
  /v1/events/{event}/orders/{id}/refund:
    parameters: [*event, *id]
    post:
      operationId: refund
      summary: Record that a paid or refund_due order was refunded
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {restock: {type: boolean, default: false}}}
      responses: *changed
  /v1/events/{event}/changes:
    parameters: [*event]
    get:
      operationId: listChanges
      summary: The change feed
      parameters: [*after, *limit]
      responses:
        "200":
          description: The changes after the cursor.
          content:
            application/json:
              schema:
                type: object
                required: [changes, next, head]
                properties:
                  changes: {type: array, items: {$ref: "#/components/schemas/Change"}}
                  next: {type: string, description: "The cursor for the next call, also when this page is empty."}
                  head: {type: string, description: The cursor after the newest change.}
        "400": *400
        "401": *401
        "404": *404
        "503": *503
  /v1/events/{event}/dead-letters:
    parameters: [*event]
    get:
      operationId: listDeadLetters
      summary: Orders that could not be stored whole
      parameters: [{name: after, in: query, schema: {type: string, maxLength: 255}}]
      responses:
        "200":
          description: A page of dead letters.
          content:
            application/json:
              schema:
                type: object
                required: [deadLetters, next]
                properties:
                  deadLetters: {type: array, items: {$ref: "#/components/schemas/DeadLetter"}}
                  next: {type: [string, "null"]}
        "400": *400
        "401": *401
        "404": *404
        "503": *503
  /v1/events/{event}/dead-letters/{id}/redrive:
    parameters: [*event, *id]
    post: {operationId: redriveDeadLetter, summary: Try again to store the whole order, responses: *changed}
  /v1/events/{event}/dead-letters/{id}/cancel:
    parameters: [*event, *id]
    post:
      operationId: cancelDeadLetter
      summary: Cancel the order, return its units and take it off the list
      responses:
        <<: *changed
        "200":
          description: It is gone.
          content: {application/json: {schema: {type: object, required: [id], properties: {id: {type: string}}}}}
  /v1/products/{product}:
    parameters: [{$ref: "#/components/parameters/Product"}]
    get:
      operationId: getProduct
      summary: A product of the catalog
      responses:
        "200": &product {$ref: "#/components/responses/Product"}
        "304": {$ref: "#/components/responses/NotModified"}
        "401": *401
        "404": *404
    put:
      operationId: putProduct
      summary: Create or replace a product
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [title]
              properties:
                title: {type: string, minLength: 1, maxLength: 255}
                description: {type: [string, "null"], maxLength: 10000}
                image: {type: [string, "null"], description: The name of an image.}
                id: {type: [string, "null"], description: "If present, the same as in the path."}
                fallback: {type: boolean, const: false}
      responses: {"200": *product, "400": *400, "401": *401, "404": *404, "413": *413, "503": *503}
    delete:
      operationId: deleteProduct
      summary: Delete a product
      responses: {"204": {description: It is gone.}, "400": *400, "401": *401, "404": *404, "503": *503}
  /v1/images/{image}:
    parameters: [&image {$ref: "#/components/parameters/Image"}]
    put:
      operationId: putImage
      summary: Upload an original, and publish its renditions
      requestBody: {required: true, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200":
          description: Published.
          content:
            application/json:
              schema:
                type: object
                required: [image, width, height, urls]
                properties: {image: {type: string}, width: {type: integer}, height: {type: integer}, urls: *urls}
        "400": *400
        "401": *401
        "404": *404
        "413": *413
        "503": *503
  /v1/images/{image}/refresh:
    parameters: [*image]
    post:
      operationId: refreshImage
      summary: Render an image again from its original
      responses:
        "202": &job {description: The job., content: {application/json: {schema: {$ref: "#/components/schemas/Refresh"}}}}
        "400": *400
        "401": *401
        "404": *404
        "429": {$ref: "#/components/responses/RateLimited"}
        "503": *503
  /v1/images/{image}/refresh/{id}:
    parameters: [*image, {name: id, in: path, required: true, schema: {type: string, minLength: 1}}]
    get:
      operationId: getRefresh
      summary: A refresh job
      description: A WebSocket to this path gets the job at each change of state.
      responses: {"200": *job, "400": *400, "401": *401, "404": *404, "503": *503}
  /openapi.json:
    get:
      operationId: getOpenApi
      summary: This document
      responses: {"200": {$ref: "#/components/responses/Document"}, "401": *401}
