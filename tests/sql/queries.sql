SELECT id, price * quantity AS total FROM orders WHERE quantity > 3 AND region <> 'north';
SELECT region, count(*) AS n, count(price) AS priced, sum(quantity) AS items, sum(price) AS money, avg(quantity) AS mean,
    min(day) AS first, max(note) AS last FROM orders GROUP BY region;
SELECT count(*) AS n FROM orders;
SELECT sum(quantity) AS items, avg(quantity) AS mean, count(*) AS n FROM orders WHERE id < 0;
SELECT customer, sum(price * quantity * price) AS a, sum(DISTINCT quantity) AS b, sum(quantity) FILTER (WHERE price > 50) AS c
    FROM orders GROUP BY customer HAVING sum(quantity) > 20 ORDER BY a DESC NULLS LAST, customer;
SELECT region, count(DISTINCT customer) AS buyers FROM orders GROUP BY 1 ORDER BY 1;
SELECT count(DISTINCT customer) AS buyers, count(DISTINCT region) AS regions, avg(DISTINCT quantity) AS mean FROM orders;
SELECT quantity % 3 AS rest, date_trunc('month', day) = day AS is_first, count(*) AS n FROM orders GROUP BY 1, 2;
SELECT region, quantity, grouping(quantity) AS level, sum(id) AS ids FROM orders GROUP BY ROLLUP (region, quantity);
SELECT region, median(quantity) AS middle, stddev(quantity) AS spread, string_agg(note, '' ORDER BY id) AS notes FROM orders GROUP BY region;
SELECT DISTINCT region, quantity FROM orders;
SELECT DISTINCT ON (customer) customer, id FROM orders ORDER BY customer, day DESC NULLS LAST, id;
SELECT * FROM orders ORDER BY price DESC NULLS LAST, id;
SELECT id, note FROM orders ORDER BY note, id LIMIT 25 OFFSET 10;
SELECT o.id, c.name FROM orders o JOIN customers c ON o.customer = c.id;
SELECT o.id, c.name FROM orders o LEFT JOIN customers c ON o.customer = c.id AND o.price > c.credit ORDER BY o.id;
SELECT c.id, o.id AS placed FROM customers c LEFT JOIN orders o ON o.customer = c.id AND o.price > c.credit + 30;
SELECT c.id FROM customers c LEFT JOIN orders o ON o.customer = c.id AND o.price > c.credit ORDER BY c.id NULLS FIRST;
SELECT o.id, c.id AS buyer FROM orders o FULL JOIN customers c ON o.customer = c.id AND o.price > c.credit;
SELECT c.id, o.id AS placed FROM customers c LEFT JOIN orders o ON o.customer = c.id + 1;
SELECT o.id, c.name FROM orders o FULL JOIN customers c ON o.customer = c.id AND o.quantity < 9;
SELECT o.id, c.name FROM orders o RIGHT JOIN customers c ON o.customer = c.id AND o.region = c.region;
SELECT region, count(*) AS pairs FROM orders JOIN customers USING (region) WHERE customers.id < 20 GROUP BY region;
SELECT c.region, sum(o.price) AS money FROM orders o, customers c, orders p
    WHERE o.customer = c.id AND p.id = o.id + 1 AND p.quantity > 2 GROUP BY c.region ORDER BY money;
SELECT a.id, count(b.id) AS richer FROM customers a LEFT JOIN customers b ON b.credit > a.credit GROUP BY a.id;
SELECT id FROM orders WHERE customer IN (SELECT id FROM customers WHERE credit > 50);
SELECT id FROM orders WHERE customer NOT IN (SELECT id FROM customers WHERE credit > 50);
SELECT count(*) AS n FROM customers WHERE id NOT IN (SELECT customer FROM orders WHERE id < 200);
SELECT id FROM orders WHERE quantity = 1 OR customer NOT IN (SELECT id FROM customers WHERE credit > 50);
SELECT id FROM orders o WHERE customer NOT IN (SELECT id FROM customers c WHERE c.region = o.region);
SELECT id FROM orders WHERE (customer IN (SELECT id FROM customers WHERE credit > 50)) IS NULL;
SELECT id FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer = c.id AND o.price > c.credit);
SELECT id FROM customers c WHERE credit > 90 OR EXISTS (SELECT 1 FROM orders o WHERE o.customer = c.id AND quantity = 9);
SELECT id FROM orders WHERE quantity > (SELECT avg(quantity) FROM orders);
SELECT id FROM customers WHERE credit >= ALL (SELECT price FROM orders WHERE id < 9 AND price IS NOT NULL);
SELECT id, (SELECT count(*) FROM orders o WHERE o.customer = c.id) AS n,
    (SELECT sum(quantity) FROM orders o WHERE o.customer = c.id) AS items FROM customers c;
SELECT id, row_number() OVER w AS n, sum(quantity) OVER w AS running, lag(price) OVER w AS before, rank() OVER (ORDER BY quantity) AS place
    FROM orders WINDOW w AS (PARTITION BY customer ORDER BY id);
SELECT id, sum(price) OVER (PARTITION BY region) AS a, avg(quantity) OVER (PARTITION BY customer) AS b, count(*) OVER () AS c FROM orders;
SELECT id, sum(quantity) OVER (PARTITION BY region ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING) AS near,
    ntile(4) OVER (PARTITION BY region ORDER BY id) AS quarter FROM orders ORDER BY id;
SELECT id, lag(id, 2, -1) OVER up AS a, lead(id) OVER down AS b, first_value(id) OVER down AS c, last_value(id) OVER up AS d,
    sum(id) OVER down AS e FROM orders
    WINDOW up AS (PARTITION BY region ORDER BY id), down AS (PARTITION BY region ORDER BY id DESC);
SELECT id, lag(id, 2, -1) OVER w AS a, lead(price) OVER w AS b, nth_value(id, 2) OVER w AS c,
    count(DISTINCT quantity) OVER w AS d FROM orders WINDOW w AS (PARTITION BY customer ORDER BY id DESC);
SELECT id, lead(price IGNORE NULLS) OVER (PARTITION BY customer ORDER BY id) AS next FROM orders;
SELECT id, nth_value(id, 2) OVER (PARTITION BY region ORDER BY id) AS a, nth_value(id, 2) OVER (PARTITION BY region ORDER BY id DESC) AS b FROM orders;
SELECT id, sum(quantity) FILTER (WHERE price > 50) OVER (PARTITION BY customer) AS dear FROM orders;
SELECT id, count(*) OVER (PARTITION BY region ORDER BY day RANGE BETWEEN INTERVAL '3 days' PRECEDING AND CURRENT ROW) AS lately FROM orders;
SELECT id FROM orders QUALIFY row_number() OVER (PARTITION BY customer ORDER BY price DESC NULLS LAST, id) = 1;
SELECT region, sum(quantity) AS items, sum(sum(quantity)) OVER () AS everywhere FROM orders GROUP BY region;
WITH spent AS (SELECT customer, sum(price) AS money FROM orders GROUP BY customer)
    SELECT customer FROM spent WHERE money = (SELECT max(money) FROM spent);
WITH RECURSIVE chain AS (SELECT id, 0 AS depth FROM customers WHERE id = 1
    UNION ALL SELECT c.id, depth + 1 FROM customers c JOIN chain ON c.id - c.id % 2 = chain.id * 2) SELECT * FROM chain;
SELECT id, price FROM orders UNION ALL SELECT id, credit FROM customers UNION ALL SELECT 0, 0.125;
SELECT region FROM orders UNION SELECT name FROM customers ORDER BY 1;
SELECT customer FROM orders INTERSECT SELECT id FROM customers;
SELECT customer FROM orders EXCEPT SELECT id FROM customers;
SELECT quantity, region FROM orders EXCEPT SELECT id % 5, region FROM customers;
SELECT id FROM orders WHERE id NOT IN (SELECT id + 1 FROM orders WHERE quantity > 1);
SELECT count(*) AS n FROM orders WHERE quantity = 2 AND 2 = quantity AND id >= 5 AND 5 < id;
SELECT count(*) AS n FROM orders WHERE quantity IN (1, 2) AND quantity NOT IN (1, NULL);
SELECT count(*) AS n FROM orders WHERE quantity > NULL AND quantity > 1;
SELECT count(*) AS n FROM orders WHERE quantity >= 3 AND quantity > 3 AND quantity <= 7 AND 7 > quantity;
SELECT count(*) AS n FROM (SELECT id % quantity AS rest FROM orders WHERE quantity <> 0) WHERE rest = 1;
SELECT count(*) AS n FROM orders WHERE quantity = 0 OR id % quantity = 1;
SELECT coalesce(region, 'none') AS region, CAST(quantity AS text) AS digits, count(*) AS n FROM orders
    WHERE day >= '2027-02-01' AND note LIKE '%a%' GROUP BY 1, 2;
SELECT label, count(*) AS n FROM orders JOIN (VALUES (1, 'one'), (2, 'two')) AS names (quantity, label) USING (quantity) GROUP BY label;
SELECT part, count(*) AS n FROM (SELECT unnest(string_to_array(note, 'a')) AS part FROM orders) GROUP BY part;
SELECT o.region, c.name, quantity, count(*) AS n, max(o.region) AS same FROM orders o JOIN customers c ON customer = c.id
    GROUP BY o.region, c.name, quantity HAVING o.region IS DISTINCT FROM 'west';
SELECT DISTINCT region, quantity FROM orders;
