# After AYAYA: cut Aya Expanse's tail, and graft Ukrainian and Crimean Tatar.
# A tail this deep changes English, so there is nothing for a guard to keep.
version: 1
host: CohereLabs/aya-expanse-8b
prune:
  tail: 118985
donors:
  - name: Ukrainian
    scripts: [Cyrillic]
    tokens: 108000
    corpus:
      - dataset: lang-uk/malyuk
        limit: 20GB
  - name: Crimean Tatar
    scripts: [Latin, Cyrillic]
    corpus:
      - dataset: QIRIM/crh_monocorpus  # gated: accept its terms and sign in first
output: ../out/ayaya
