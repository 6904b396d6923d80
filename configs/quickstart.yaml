# Ukrainian for a small chat model, from a word list alone. `make quickstart` runs this.
version: 1
host: HuggingFaceTB/SmolLM2-135M-Instruct
prune:
  tail: 8000
donors:
  - scripts: [Cyrillic]
    corpus:
      - wordfreq: uk
evaluate:
  - text: Сьогодні вранці ми довго гуляли містом і говорили про майбутнє української мови.
output: ../out/quickstart
