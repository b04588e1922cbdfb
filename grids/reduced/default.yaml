# The default model with no overrides, on 5% and on all of each corpus. Rows with uncoded text stand apart.
models: default
parts:
  - {data: [oasis, {corpus: oasis, keep_uncoded: true}, talkmoves, swda], fractions: 0.05, seeds: [0, 1, 2]}
  - {data: [oasis, mrda, swda, talkmoves], fractions: 1}
