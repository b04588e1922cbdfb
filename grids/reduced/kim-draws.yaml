# The three strategies on 5% of TalkMoves and of SwDA. Each seed has its own draw of conversations, which the models share.
data:
  - {corpus: talkmoves, name: TalkMoves, seed: each}
  - {corpus: talkmoves, name: TalkMoves as transcribed, seed: each, clean: false}
  - {corpus: swda, name: SwDA, seed: each}
models: [ft5, r-ft5, dp-ft5]
fractions: 0.05
seeds: [0, 1, 2]
baseline: ft5
