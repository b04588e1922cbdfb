# nbs/_quarto.yml is a link to this file. Paths are relative to nbs/.
project:
  type: website

format:
  html:
    theme: cosmo
    toc: true
    css: site.css
    html-math-method: mathml
    mermaid:
      theme: neutral
    grid:
      body-width: 1100px

website:
  navbar:
    background: primary
    search: true
  page-navigation: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - text: Overview
        href: index.ipynb
      - install.qmd
      - section: Tutorials
        contents:
          - tutorials/first_sheet.ipynb
          - tutorials/sweeps.ipynb
          - tutorials/own_strategy.ipynb
      - section: Experiments
        contents:
          - experiments/default.ipynb
          - experiments/kim_2024.ipynb
          - experiments/crf_asn.ipynb
          - experiments/review_loop.ipynb
          - experiments/coverage.ipynb
          - experiments/tuning.ipynb
          - experiments/run.ipynb
          - experiments/default_search.ipynb
          - experiments/default_long_turns.ipynb
          - experiments/rivals.ipynb
          - experiments/faithfulness.ipynb
          - experiments/search.ipynb
          - experiments/throughput.ipynb
          - experiments/structure_search.ipynb
          - experiments/chain.ipynb
          - experiments/crf_speed.ipynb
          - experiments/analyses.ipynb
          - experiments/sweep_speed.ipynb
          - experiments/review_simulation.ipynb
          - experiments/dispute_simulation.ipynb
          - experiments/read_speed.ipynb
          - experiments/label_speed.ipynb
          - experiments/report_speed.ipynb
      - section: Data
        contents: 0*.ipynb
      - section: Foundations
        contents: 1*.ipynb
      - section: Masking
        contents: 2*.ipynb
      - section: Structure
        contents: 3*.ipynb
      - section: Models
        contents: 4*.ipynb
      - section: Analysis
        contents: 5*.ipynb
      - section: Running
        contents: 6*.ipynb
      - section: Coding files
        contents: 7*.ipynb
      - section: Evidence
        contents: 8*.ipynb
      - section: Review
        contents: 9[0-6]*.ipynb
      - section: The command line
        contents: 9[7-9]*.ipynb
      - development.qmd

metadata-files: [nbdev.yml]
