# The three strategies on 5% of Oasis, keeping the round that is best on its 76 validation rows, or the last.
data: oasis
fractions: 0.05
seeds: [0, 1, 2, 3, 4]
parts:
  - models:
      - {model: ft5, name: "ft5, best round"}
      - {model: r-ft5, name: "r-ft5, best round"}
      - {model: dp-ft5, name: "dp-ft5, best round", settings: {stop_on: mcc}}
      - {model: ft5, name: "ft5, last round", settings: {stop_on: last}}
      - {model: r-ft5, name: "r-ft5, last round", settings: {stop_on: last}}
      - {model: dp-ft5, name: "dp-ft5, last round"}
  - models: {model: dp-ft5, name: "dp-ft5, best of ten rounds", settings: {stop_on: mcc, patience: 10}}
    seeds: [3, 4]  # which stop early
