# Sales and refunds arrive in one file. One query nets them, and ranks each region's customers.
params:
  least: 10

source:
  file: payments.csv

steps:
  - name: route
    split:
      - output: refunds
        when: kind = 'refund'
      - output: sales

  - name: ranking
    from: [route.sales, route.refunds]
    sql: |
      WITH net AS (
        SELECT s.region, s.customer, count(*) AS orders, sum(s.amount - coalesce(r.amount, 0)) AS kept
        FROM route.sales s
        LEFT JOIN route.refunds r ON r.order_id = s.order_id
        GROUP BY s.region, s.customer
      )
      SELECT region, rank() OVER (PARTITION BY region ORDER BY kept DESC) AS place, customer, orders, kept
      FROM net
      WHERE kept >= ${least}
      ORDER BY region, place

destination:
  file: out/ranking.csv
