# Two groups decide independently: each parcel goes to one size and to one zone.
name: parcels
source:
  file: parcels.csv
steps:
  - name: sort
    split:
      - output: unmeasured      # this case guards the next one against division by zero
        when: litres = 0
      - output: dense
        when: grams / litres > 500
      - output: light           # a NULL condition is not true, so parcel 4 ends up here
      - output: local
        group: 2
        when: zone = 'A'
      - output: distant
        group: 2
destinations:
  - {from: sort.unmeasured, file: out/unmeasured.csv}
  - {from: sort.dense, file: out/dense.csv}
  - {from: sort.light, file: out/light.csv}
  - {from: sort.local, flight: local}
  - {from: sort.distant, file: out/distant.parquet}
