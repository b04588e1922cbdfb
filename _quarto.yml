# nbs/_quarto.yml is a link to this file. Paths are relative to nbs/.
project:
  type: website

format:
  html:
    theme: [cosmo, site.scss]
    filters: [site.lua]
    toc: true
    html-table-processing: none
    format-links: false
    html-math-method: mathml
    mermaid:
      theme: neutral
    grid:
      sidebar-width: 250px
      body-width: 960px
      margin-width: 200px

website:
  navbar:
    background: primary
    search: true
    left:
      - text: Manual
        href: index.ipynb
      - text: Source
        menu:
          - text: Foundations
            href: 00_base/01_errors.ipynb
          - text: Files and corpora
            href: 09_formats/01_limits.ipynb
          - text: From codes to findings
            href: 14_labelling/01_chunks.ipynb
          - text: Studies and commands
            href: 21_studies/01_sample.ipynb
  page-navigation: true
  # Every page holds its whole sidebar, and takes longer to render for each entry. So the source has four of its own.
  # A page gets the first sidebar that lists it, which is why the manual's comes last.
  sidebar:
    - id: foundations
      title: Foundations
      collapse-level: 1
      contents:
        - section: Errors and files
          contents: 00_base/*.ipynb
        - section: The turn table
          contents: 01_data/*.ipynb
        - section: Training
          contents: 02_training/*.ipynb
        - section: Baselines
          contents: 08_baselines/*.ipynb
    - id: reading
      title: Files and corpora
      collapse-level: 1
      contents:
        - section: Sheets and workbooks
          contents: 09_formats/*.ipynb
        - section: Transcripts
          contents: 10_transcripts/*.ipynb
        - section: Reading
          contents: 11_reading/*.ipynb
        - section: Named models
          contents: 12_models/*.ipynb
        - section: Corpora
          contents: 13_corpora/*.ipynb
    - id: findings
      title: From codes to findings
      collapse-level: 1
      contents:
        - section: Labelling
          contents: 14_labelling/*.ipynb
        - section: Analysis
          contents: 15_analysis/*.ipynb
        - section: Cross-validation
          contents: 16_crossval/*.ipynb
        - section: Reviews
          contents: 17_reviews/*.ipynb
        - section: Comparisons
          contents: 18_comparisons/*.ipynb
        - section: Reports
          contents: 19_reports/*.ipynb
        - section: Tables for other tools
          contents: 20_exports/*.ipynb
    - id: running
      title: Studies and commands
      collapse-level: 1
      contents:
        - section: Studies
          contents: 21_studies/*.ipynb
        - section: The coding screen
          contents: 22_screen/*.ipynb
        - section: Sweeps
          contents: 23_sweeps/*.ipynb
        - section: The command line
          contents: 24_cli/*.ipynb
    - id: manual
      title: Manual
      collapse-level: 1
      contents:
        - text: Overview
          href: index.ipynb
        - install.qmd
        - section: Tutorials
          contents:
            - tutorials/coding.qmd
            - tutorials/study.ipynb
            - tutorials/first_sheet.ipynb
            - tutorials/sweeps.ipynb
            - tutorials/own_strategy.ipynb
        - section: Guides
          contents:
            - guides/study.ipynb
            - guides/coding.qmd
            - guides/files.ipynb
            - guides/codebooks.ipynb
            - guides/labelling.ipynb
            - guides/review.ipynb
            - guides/report.ipynb
            - guides/comparisons.ipynb
            - guides/tables.ipynb
            - guides/qda.ipynb
            - guides/models.ipynb
            - guides/sweeps.ipynb
            - guides/corpora.qmd
        - section: The papers
          contents:
            - section: Dual-process masking
              contents: 03_masking/*.ipynb
            - section: The CRF
              contents: 04_crf/*.ipynb
            - section: Labelling a conversation
              contents: 05_sequence/*.ipynb
            - section: CRF-ASN
              contents: 06_crf_asn/*.ipynb
        - section: The default model
          contents: 07_joint/*.ipynb
        - section: Results
          contents:
            - results/dialogue_weights.ipynb
            - results/languages.ipynb
            - results/default.ipynb
            - results/kim_2024.ipynb
            - results/chen_2018.ipynb
            - results/several_codes.ipynb
            - results/coding.ipynb
            - results/review.ipynb
            - results/comparisons.ipynb
            - results/intervals.ipynb
            - results/tuning.ipynb
            - results/speed.ipynb
        - section: Reference
          contents:
            - reference/python.qmd
            - reference/commands.qmd
            - reference/study.qmd
            - reference/models.qmd
            - reference/formats.qmd
        - section: Source
          contents:
            - text: Foundations
              href: 00_base/01_errors.ipynb
            - text: Files and corpora
              href: 09_formats/01_limits.ipynb
            - text: From codes to findings
              href: 14_labelling/01_chunks.ipynb
            - text: Studies and commands
              href: 21_studies/01_sample.ipynb
        - development.qmd

metadata-files: [nbdev.yml]
