# Nests three related files. A closed customer takes its invoices and their lines with it.
source:
  file: customers.csv
  children:
    - file: invoices.csv
      relate: {id: customer_id}
      children:
        - file: lines.csv
          relate: {number: invoice}
mode: hierarchical
sets:
  - name: customers
    steps:
      - filter: NOT closed
      - select: [id, name]
  - name: invoices
    steps:
      - drop: [customer_id]
  - name: lines
    steps:
      - lookup:
          source: {file: items.csv}
          keys: [item]
      - derive:
          price: price * (1 - parent.parent.discount)
      - select: [title, price]
destination:
  file: out/customers.jsonl
