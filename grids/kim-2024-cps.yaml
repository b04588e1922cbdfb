# Kim et al. 2024, Table 1 and Figure 7: sixteen methods, leaving out each of four groups, with three seeds.
# The CPS corpus is available from its authors on request. Put its sheets, or your own, in a folder cps beside this
# file, with each row's group in a column called group. The Llamas need a licence on the hub, and a GPU of 24 GB.
#
#   dpmask sweep grids/kim-2024-cps.yaml --slurm
out: ../runs/kim-2024
data: {name: CPS, files: cps, dialogue: group, leave_out: dialogue}
seeds: [0, 1, 2]
metrics: [macro_f1, accuracy]
baseline: bert
parts:
  - models: [bert, bert-lstm, bert-bilstm, roberta-base, roberta-large]
    search: {learning_rate: [0.00001, 0.00003, 0.0001], hidden: [128, 256, 512]}
  - models:
      - {model: casa, search: {hidden: [128, 768, 1024], learning_rate: [0.001, 0.003, 0.005]}}
      - {model: sgnn, search: {hidden: [128, 256, 512], bits: [14, 128, 256]}}
    settings: {optimiser: adamw, learning_rate: 0.002}
  - models:
      - {model: ft5, name: ft5, settings: {warmup_steps: 1000, patience: 2, stop_on: loss}}
      - {model: r-ft5, search: &rates {mask_rate: [0.05, 0.1, 0.15, 0.2]}}
      - {model: dp-ft5, search: *rates}
    settings: {form: text-to-text, rounds: 20, batch_size: 4, learning_rate: 0.0005}
    save_models: true  # for the analyses
  - models:  # at the mask rates that the paper found best for Flan-T5
      - {model: llama, name: llama-2-7b}
      - {model: r-llama, name: r-llama-2-7b, settings: {mask_rate: 0.05}}
      - {model: dp-llama, name: dp-llama-2-7b}
    settings: {backbone: meta-llama/Llama-2-7b-hf}
  - models:
      - {model: llama, name: llama-3-8b}
      - {model: r-llama, name: r-llama-3-8b, settings: {mask_rate: 0.05}}
      - {model: dp-llama, name: dp-llama-3-8b}
slurm: {gpus_per_node: 1, cpus_per_task: 4, mem: 48G, time: 240}
