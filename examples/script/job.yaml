# One script makes a row for each seat of a booking, and another numbers the tickets of each show.
name: tickets
params:
  fee: 0.025
source:
  file: bookings.csv
steps:
  - name: seats
    script:
      columns:
        seat: integer
      code: |
        if row.seats < 0 { throw `${row.seats} seats cannot be booked` }
        if row.seats == 0 { return SKIP_ROW }
        row.seat = (row.seat ?? 0) + 1;
        if row.seat < row.seats { SKIP_FETCH } else { OK }
  - name: numbers
    script:
      columns:
        ticket: text
        charge: decimal(8,2)
      state:
        sold: {}
      code: |
        state.sold[row.show] = (state.sold[row.show] ?? 0) + 1;
        row.ticket = `${row.show}-${state.sold[row.show]}`;
        row.charge = round(row.price * (1 + params.fee), 2);
  - select: [ticket, guest, charge]
destination:
  file: out/tickets.csv
errors:
  file: out/rejects.csv
