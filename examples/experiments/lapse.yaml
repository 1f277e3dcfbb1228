# From raw tables: which customers will order nothing in the next 90 days? foldwise builds a row for each
# customer and month, its label, and its features from the orders before that date.
source: ../data/shop_customers.csv
id: customer_id
tables:
  orders: {source: ../data/orders*.csv, key: customer_id, time: ordered_at}
target: lapsed
label: {table: orders, value: "count(*) = 0", within: 90 days, every: 1 month, active: 365 days}
model: auto

# While `foldwise ui` runs: retrain on Monday mornings, score every active customer, and log the scores.
# Once 90 more days of orders are in, `foldwise monitor lapse` shows how they came true. To see that now,
# run this file, rename data/later_orders.csv to data/orders_2026.csv, and monitor it.
schedule: "0 6 * * 1"
score:
  out: ../scores/lapse.csv
