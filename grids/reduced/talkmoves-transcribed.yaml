# The default on TalkMoves with its case and punctuation, beside the same rows without them.
data:
  - {corpus: talkmoves, name: Without punctuation}
  - {corpus: talkmoves, name: As transcribed, clean: false}
models: default
fractions: 0.05
brief: true
