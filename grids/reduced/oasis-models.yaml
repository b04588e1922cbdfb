# Every model on 5% of Oasis. The slowest have one seed, and a small model of Llama's architecture stands in for Llama.
data: oasis
fractions: 0.05
seeds: [0, 1, 2]
baseline: bert
parts:
  - models: [ft5, r-ft5, dp-ft5, sgnn, casa, bert]
  - models: [crf-asn, bilstm-crf, drlm, lstm-softmax, rcnn, cnn]
  - models: [crf, hmm, svm]  # which no seed changes
    seeds: [0]
  - models: [bert-lstm, bert-bilstm, roberta-base]
    seeds: [0]
  - models: [llama, r-llama, dp-llama]
    settings: {backbone: HuggingFaceTB/SmolLM2-135M}
    seeds: [0]
  - models: roberta-large
    seeds: [0]
