# The baselines' default settings come from these trials. No trial sees a test set.
score_on: val
data: oasis
fractions: 0.05
metrics: [mcc, accuracy]
parts:
  - models: &on-words [lstm-softmax, cnn, bilstm-crf, rcnn, drlm]
    settings: {optimiser: adagrad, learning_rate: [0.01, 0.03, 0.1]}
  - models: *on-words
    settings: {optimiser: adamw, learning_rate: [0.001, 0.002, 0.005]}
  - &sparse
    models: [svm, crf]
    settings: {cost: [0.03, 0.1, 0.3, 1, 3], learning_rate: [0.03, 0.1, 0.3, 1, 3], penalty: null}
  - &solved
    models: crf
    settings: {penalty: [0.03, 0.1, 0.3]}
  - &counted
    models: hmm
    settings: {order: [2, 3], smoothing: [0.25, 1, 4, 16]}
  - models: [sgnn, casa]
    settings: {optimiser: adagrad, learning_rate: [0.01, 0.03]}
  - models: [sgnn, casa]
    settings: {optimiser: adamw, learning_rate: [0.0005, 0.002]}

  # Chen et al.'s baselines again, on about as many rows of SwDA as CRF-ASN's own search had.
  - {<<: *counted, data: swda, fractions: 0.08}
  - {<<: *sparse, data: swda, fractions: 0.08}
  - {<<: *solved, data: swda, fractions: 0.08}
  - {data: swda, fractions: 0.08, models: *on-words, settings: {optimiser: adagrad, learning_rate: [0.01, 0.03]}}
  - {data: swda, fractions: 0.08, models: *on-words, settings: {optimiser: adamw, learning_rate: [0.002]}}

  # The three that train in seconds, on as many rows of MRDA.
  - {<<: *counted, data: mrda, fractions: 0.2}
  - {<<: *sparse, data: mrda, fractions: 0.2}
  - {<<: *solved, data: mrda, fractions: 0.2}

  - {models: bert, settings: {learning_rate: [0.00003, 0.00006, 0.0001, 0.0002]}}
  - {models: roberta-base, settings: {learning_rate: [0.00006, 0.0001, 0.0002]}}
