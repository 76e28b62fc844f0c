# The first set gathers files into a folder of parts. The second starts once that has been committed.
name: sales
sets:
  - name: gather
    source:
      file: sales/*.csv
      file_column: came_from
    steps:
      - rename:
          Amount: amount
    destination:
      file: out/all/
  - name: refunds
    after: [gather]
    source:
      file: out/all/
    steps:
      - filter: amount < 0
      - select: [till, amount, came_from]
    destination:
      file: out/refunds.csv
      csv: {delimiter: ";", decimal: ","}
