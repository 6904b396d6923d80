# After Kiulian et al. (UNLP 2025): keep only Latin, and fill the rest from the donor.
# For their other host, add: --set host=google/gemma-2-9b
version: 1
host: mistralai/Mistral-7B-v0.1
prune:
  only: [Latin]
donors:
  - name: Ukrainian
    scripts: [Cyrillic]
    corpus:
      - dataset: lang-uk/malyuk
        limit: 20GB
output: ../out/kiulian-latin-only
