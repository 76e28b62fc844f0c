# Takes nested customers apart into three files. Each child row is given its parent's key.
source:
  file: customers.jsonl
destination:
  file: out/customers.csv
  children:
    - file: out/invoices.csv
      relate: {id: customer_id}
      children:
        - file: out/lines.csv
          relate: {number: invoice}
