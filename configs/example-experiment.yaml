# yaml-language-server: $schema=experiment.schema.json
# Will a flight arrive late? Paths are relative to this file, and flags override it.
data: ../examples/flights.csv
test: ../examples/flights_new.csv
label: arrival
positive: late
metric: average_precision

max_mem: 512M
time: 20s

ignore: [flight_id]
columns:
  origin: category

trainers: [gbdt, linear, mlp]
gbdt: {learning_rate: 0.05}
search:
  gbdt:
    leaves: {low: 4, high: 32, log: true}
    growth: [leaf, depth]
