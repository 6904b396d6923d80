# Greek for Qwen3, which spells it almost letter by letter, paid for with the rarest Han tokens.
version: 1
host: Qwen/Qwen3-8B
prune:
  keep:
    Han: 0.5
donors:
  - name: Greek
    scripts: [Greek]
    tokens: 12000
    corpus:
      - wordfreq: el
output: ../out/qwen3-el
