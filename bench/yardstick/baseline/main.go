// Command baseline is the flash-sale service to beat: the usual designs, written the
// fast way in Go, behind the purchase contract of docs/api.md.
//
//	-design queue  a sold-out flag, one Lua call and one Kafka record (acks=all) per
//	               purchase, and a consumer that stores orders in batches
//	-design lock   one transaction per purchase, with SELECT ... FOR UPDATE
//
// It is one process, with no gRPC hop, telemetry, outbox or recovery, and it tells a
// winner who retries after the sell-out "sold out". Each start resets its own data.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"flag"
	"log"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	_ "github.com/go-sql-driver/mysql"
	"github.com/golang-jwt/jwt/v5"
	"github.com/redis/rueidis"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/valyala/fasthttp"
)

var (
	design   = flag.String("design", "queue", "queue or lock")
	listen   = flag.String("listen", "127.0.0.1:8080", "HTTP address")
	secret   = flag.String("secret", "", "HS256 key of buyer tokens")
	stock    = flag.Int("stock", 1000, "units on sale")
	redisURL = flag.String("redis", "redis://127.0.0.1:6379", "Redis URL")
	brokers  = flag.String("kafka", "127.0.0.1:9092", "Kafka brokers")
	dsn      = flag.String("mysql", "root@tcp(127.0.0.1:3306)/test", "MySQL DSN")

	ctx     = context.Background()
	soldOut atomic.Bool
	stored  atomic.Int64
)

type order struct {
	ID, Buyer string
	Quantity  int
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

var admit = rueidis.NewLuaScript(`
if redis.call('HEXISTS', KEYS[2], ARGV[1]) == 1 then return 202 end
local time = redis.call('TIME')
local now, quantity = time[1] + time[2] / 1e6, tonumber(ARGV[3])
local sale = redis.call('HMGET', KEYS[1], 'stock', 'tokens', 'at')
local tokens = math.min(1e6, (sale[2] or 1e6) + (now - (sale[3] or now)) * 1e6)
if tokens < 1 then return 429 end
if (redis.call('HGET', KEYS[3], ARGV[2]) or 0) + quantity > 1 then return 409 end
if tonumber(sale[1]) < quantity then return 0 end
redis.call('HSET', KEYS[1], 'stock', sale[1] - quantity, 'tokens', tokens - 1, 'at', now)
redis.call('HSET', KEYS[2], ARGV[1], 1)
redis.call('HINCRBY', KEYS[3], ARGV[2], quantity)
return 202`)

// queueDesign returns the function that decides a purchase: an HTTP status, or 0 for sold out.
func queueDesign(db *sql.DB) func(order) int {
	options := must(rueidis.ParseURL(*redisURL))
	options.DisableCache = true
	redis := must(rueidis.NewClient(options))
	keys := []string{"{baseline}:sale", "{baseline}:orders", "{baseline}:buyers"}
	must(redis.Do(ctx, redis.B().Del().Key(keys...).Build()).AsInt64())
	must(redis.Do(ctx, redis.B().Hset().Key(keys[0]).FieldValue().FieldValue("stock", strconv.Itoa(*stock)).Build()).AsInt64())

	topic := "baseline-" + strconv.FormatInt(time.Now().UnixNano(), 36)
	kafka := must(kgo.NewClient(kgo.SeedBrokers(strings.Split(*brokers, ",")...), kgo.DefaultProduceTopic(topic),
		kgo.ProducerLinger(0), kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic), kgo.DisableAutoCommit()))
	must(kadm.NewClient(kafka).CreateTopic(ctx, 1, 1, nil, topic))
	kafka.ForceMetadataRefresh()
	go consume(kafka, db)

	return func(o order) int {
		status, err := admit.Exec(ctx, redis, keys, []string{o.ID, o.Buyer, strconv.Itoa(o.Quantity)}).AsInt64()
		if err == nil && status == 202 {
			err = kafka.ProduceSync(ctx, &kgo.Record{Value: must(json.Marshal(o))}).FirstErr()
		}
		if err != nil {
			return 503
		}
		return int(status)
	}
}

func consume(kafka *kgo.Client, db *sql.DB) {
	for {
		records := kafka.PollRecords(ctx, 5000).Records()
		if len(records) == 0 {
			continue
		}
		var values []any
		units := 0
		for _, record := range records {
			var o order
			must(0, json.Unmarshal(record.Value, &o))
			values, units = append(values, o.ID, o.Buyer, o.Quantity), units+o.Quantity
		}
		tx := must(db.Begin())
		must(tx.Exec("UPDATE baseline_items SET stock = stock - ?", units))
		must(tx.Exec("INSERT IGNORE INTO baseline_orders (id, buyer, quantity) VALUES (?,?,?)"+
			strings.Repeat(",(?,?,?)", len(records)-1), values...))
		must(0, tx.Commit())
		stored.Add(int64(len(records)))
		kafka.CommitRecords(ctx, records...)
	}
}

func lockDesign(db *sql.DB) func(order) int {
	return func(o order) int {
		tx := must(db.Begin())
		defer tx.Rollback()
		var left int
		must(0, tx.QueryRow("SELECT stock FROM baseline_items WHERE id = 1 FOR UPDATE").Scan(&left))
		if left < o.Quantity {
			return 0
		}
		must(tx.Exec("UPDATE baseline_items SET stock = stock - ? WHERE id = 1", o.Quantity))
		must(tx.Exec("INSERT INTO baseline_orders (id, buyer, quantity) VALUES (?,?,?)", o.ID, o.Buyer, o.Quantity))
		must(0, tx.Commit())
		stored.Add(1)
		return 202
	}
}

func main() {
	flag.Parse()
	db := must(sql.Open("mysql", *dsn+"?interpolateParams=true"))
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	for _, statement := range []string{
		"DROP TABLE IF EXISTS baseline_items, baseline_orders",
		"CREATE TABLE baseline_items (id INT PRIMARY KEY, stock INT UNSIGNED NOT NULL)",
		`CREATE TABLE baseline_orders (seq BIGINT AUTO_INCREMENT PRIMARY KEY, id VARBINARY(128) NOT NULL UNIQUE,
			buyer VARBINARY(128) NOT NULL, quantity INT NOT NULL, created TIMESTAMP(3) DEFAULT NOW(3), KEY (buyer))`,
		"INSERT INTO baseline_items VALUES (1, " + strconv.Itoa(*stock) + ")",
	} {
		must(db.Exec(statement))
	}
	decide := map[string]func(*sql.DB) func(order) int{"queue": queueDesign, "lock": lockDesign}[*design](db)

	parser := jwt.NewParser(jwt.WithValidMethods([]string{"HS256"}), jwt.WithAudience("seckill"))
	key := []byte(*secret)
	purchase := func(http *fasthttp.RequestCtx) (status int, id string) {
		if soldOut.Load() {
			return 409, ""
		}
		var claims jwt.RegisteredClaims
		token := strings.TrimPrefix(string(http.Request.Header.Peek("Authorization")), "Bearer ")
		if _, err := parser.ParseWithClaims(token, &claims, func(*jwt.Token) (any, error) { return key, nil }); err != nil {
			return 401, ""
		}
		var body struct{ Quantity int }
		if json.Unmarshal(http.PostBody(), &body) != nil || body.Quantity < 1 {
			return 400, ""
		}
		id = claims.Subject + "/" + string(http.Request.Header.Peek("Idempotency-Key"))
		if status = decide(order{id, claims.Subject, body.Quantity}); status == 0 {
			soldOut.Store(true)
			status = 409
		}
		return status, id
	}
	log.Fatal(fasthttp.ListenAndServe(*listen, func(http *fasthttp.RequestCtx) {
		http.SetContentType("application/json")
		if http.IsGet() { // how many orders are committed
			http.SetBodyString(strconv.FormatInt(stored.Load(), 10))
			return
		}
		status, id := purchase(http)
		http.SetStatusCode(status)
		if status == 202 {
			http.SetBody(must(json.Marshal(map[string]string{"id": id, "state": "queued"})))
		} else {
			http.SetBodyString(`{"code":"refused"}`)
		}
	}))
}
