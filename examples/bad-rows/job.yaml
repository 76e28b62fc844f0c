# Three ways with bad rows: repair them, shorten them, or set them aside.
name: visits
source:
  file: visits.csv
  columns:
    day: text
steps:
  - name: iso
    convert:
      day: date
  - name: unmarked
    from: iso.errors            # reading an error output is what makes `iso` redirect
    drop: [error_code, error_column, error_message]
  - name: european
    convert:
      day: {type: date, format: "%d/%m/%Y"}
  - name: short
    from: iso
    convert:
      page: varchar(8)
    on_truncation: ignore
destinations:
  - {from: short, file: out/visits.csv}
  - {from: european, file: out/repaired.csv}
errors:
  file: out/rejects.csv
