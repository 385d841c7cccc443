# yaml-language-server: $schema=experiment.schema.json
# The typical departure delay, judged on the latest flights. With `trials` and no `time`, every run gives the same model.
data: ../examples/flights.csv
label: dep_delay
metric: mae
order_by: date
ignore: [flight_id, arrival]

max_mem: 512M
trials: 12
seed: 1
