# Kim et al.'s protocol for CPS, on the nearest public corpus: leave out each of ten groups in turn.
# A row with indicators of several facets takes the first.
data:
  corpus: weights_task
  name: Weights Task facets
  labels: facets
  first_code: true
  leave_out: dialogue
  fold: [Group_01, Group_02, Group_03, Group_04, Group_05, Group_06, Group_07, Group_08, Group_09, Group_10]
parts:
  - models: [svm, instant, default]
  - models: [bert, ft5, r-ft5, dp-ft5]
    settings: {rounds: 3, stop_on: last}  # as many updates as ten passes over 5% of Oasis
metrics: [macro_f1, accuracy, mcc]
baseline: bert
