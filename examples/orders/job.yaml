# A day's changes to orders, as SQL Server's change capture exports them: tidy them, send them to
# files by operation, and keep the large ones for Flight clients.
name: orders
params:
  changes: changes.csv
  large: 1000

source:
  file: ${changes}
  columns:                      # the others are inferred: `postcode` keeps its leading zeros
    price: decimal(10,2)

steps:
  - derive:
      country: upper(trim(country))
      total: quantity * price
  - name: route
    split:
      - output: large
        when: total >= ${large}
      - output: domestic
        when: country = 'US'
      - output: abroad
      - output: all             # group 0 gets every row, whatever group 1 decides
        group: 0
  - name: changes
    from: route.all
    cdc_split: {}

destinations:
  - {from: route.large, flight: large}
  - {from: route.domestic, file: out/domestic/}
  - {from: route.abroad, discard: true}
  - {from: changes.insert, file: out/inserts.parquet}
  - {from: changes.update, file: out/updates.parquet}
  - {from: changes.delete, file: out/deletes.csv}

errors:
  file: out/rejects.csv
max_errors: 100
