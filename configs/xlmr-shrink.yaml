# XLM-R with a third of its vocabulary, for English and Ukrainian. It needs no corpus.
version: 1
host: FacebookAI/xlm-roberta-base
size: 80000
prune:
  keep_languages: [en, uk]
output: ../out/xlmr-shrink
