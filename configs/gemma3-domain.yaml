# A domain's vocabulary in Gemma-3's placeholders: identifiers from code, and a list of drugs.
version: 1
host: google/gemma-3-12b-it
prune:
  reserved: true
donors:
  - name: drugs
    scripts: [Latin]
    words: drugs.txt
    capitalised: true
  - name: code
    scripts: [Latin]
    tokens: 2000
    allow: [digits, _]
    corpus:
      - files: ../src/**/*.py
    guard:
      - wordfreq: en
evaluate:
  - files: ../tests/test_adapt.py
  - text: Quetiapine was replaced by lurasidone, and zolpidem by lemborexant.
output: ../out/gemma3-domain
