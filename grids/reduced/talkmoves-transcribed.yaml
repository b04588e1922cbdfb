# The default on TalkMoves with its punctuation and notes. dialogue-weights.yaml has the same run on the cleaned text.
data: {corpus: talkmoves, name: TalkMoves as transcribed, clean: false}
models: default
fractions: 0.05
brief: true
