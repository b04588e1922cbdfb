# The authors' own networks on 5% of Oasis, with one seed.
data: oasis
fractions: 0.05
settings: {form: text-to-text}
models:
  - model: ft5
    name: ft5, as the authors train it
    settings: {warmup_steps: 1000, rounds: 20, patience: 2, stop_on: loss}
  - model: ft5
    name: ft5, tuned
    search: {learning_rate: [0.0004, 0.001, 0.002]}
  - dp-ft5
