# Whole Hindi words for Llama 3.1, whose pre-tokenizer would cut them at every vowel sign.
version: 1
host: meta-llama/Llama-3.1-8B-Instruct
prune:
  least_harm: true
  keep_languages: [en]
donors:
  - scripts: [Devanagari]
    tokens: 8000
    widen: true
    corpus:
      - wordfreq: hi
evaluate:
  - text: आज सुबह हम देर तक शहर में घूमते रहे और भाषा के भविष्य पर बात करते रहे।
output: ../out/llama3-hi
